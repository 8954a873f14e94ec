"""Launches a kernel together with its tangents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gpukern.gradients.calls import DerivedBody, KernelCall
from gpukern.jit.bodies import Body
from gpukern.runtime.views import View
from gpukern.signature import Signature
from gpukern.structs import dataclass

if TYPE_CHECKING:
    from gpukern.autodiff.activity import Activity
    from gpukern.ir import Function, Value


@dataclass(frozen=True)
class TangentBody(DerivedBody):
    """The kernel, which also takes a shadow for each active leaf, in their order."""

    inner: Body
    active: frozenset[int]

    def derive(self, activity: Activity, signature: Signature, more: Sequence[Value]) -> Function:
        from gpukern.autodiff.arguments import parameters_of_leaves
        from gpukern.autodiff.forward import add_tangents
        from gpukern.passes.runner import run_pass

        leaves = parameters_of_leaves(activity.function, signature)
        shadows = dict(zip((leaves[number] for number in sorted(self.active)), more, strict=True))
        return run_pass(add_tangents, activity.function, activity, shadows)


def launch_with_tangents(kernel_call: KernelCall, shadows: Mapping[int, View]) -> None:
    """Does the launch's work, and updates the `shadows`: one for each leaf of `Flow.active`."""
    body = TangentBody(kernel_call.versions.body, frozenset(shadows))
    more = [shadows[number] for number in sorted(shadows)]
    kernel_call.with_shadow_of_shared_memory().launch(body, more)
