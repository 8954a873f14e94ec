"""An activation: one translation of a function's body, with its variables and its other names."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Hashable
from types import FunctionType
from typing import TYPE_CHECKING, NamedTuple

from gpukern import ir
from gpukern.errors import NOWHERE, CompileError
from gpukern.frontend.syntax.paths import (
    BREAK,
    CONTINUE,
    NEXT,
    RETURN,
    Liveness,
    Paths,
)
from gpukern.frontend.syntax.scopes import ALWAYS, RESULT, LoopNode, Scope
from gpukern.frontend.syntax.source import Source
from gpukern.frontend.syntax.variables import Binding, Variable
from gpukern.frontend.terms import (
    Conflict,
    Lazy,
    Literal,
    Memory,
    Pair,
    Real,
    Term,
    TileValue,
    is_numeric,
    leaves,
    parts,
)
from gpukern.frontend.terms.emitter import Unreachable
from gpukern.structs import dataclass
from gpukern.types import BOOL, Array, Space

if TYPE_CHECKING:
    from gpukern.frontend.syntax.calls import Session


@dataclass(frozen=True, slots=True, eq=False)
class Callee:
    """A function to translate. A nested one has the `parent` that defined it."""

    scope: Scope
    source: Source
    function: FunctionType
    """The outermost Python function, whose globals and closure the code sees."""
    parent: Activation | None = None

    def mangled(self, name: str) -> str:
        """A name as Python reads it here: inside a class `C`, `__gain` is `_C__gain`."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        path = self.function.__code__.co_qualname.split(".")
        for outer, inner in reversed(list(itertools.pairwise(path))):
            if inner != "<locals>" and not outer.startswith("<"):
                return f"_{outer.lstrip('_')}{name}" if outer.strip("_") else name
        return name


class EnclosingLoop(NamedTuple):
    """The innermost loop, and the variables that are live after a `break` and a `continue`."""

    node: LoopNode | None = None
    after: int = 0
    head: int = 0


class Activation:
    def __init__(
        self, session: Session, paths: Paths, callee: Callee, context: tuple[Hashable, ...] = ()
    ) -> None:
        self.session = session
        self.paths = paths
        self.emitter = paths.emitter
        self.callee = callee
        self.scope = callee.scope
        self.context = context
        """The inlined calls and unrolled iterations that lead here within the IR function."""
        self.loop = EnclosingLoop()
        self.is_kernel = False
        self.variables = {name: Variable(name, bit) for name, bit in self.scope.locals.items()}
        self.result = Variable("result", RESULT)
        self.depth = paths.depth
        self.yielded: list[Term] | None = None
        """What an `__iter__` that is a generator has yielded so far."""
        paths.nonlocally_assigned += [
            self.variables[name] for name in self.scope.nonlocally_assigned
        ]

    def at(self, node: ast.AST) -> None:
        """Makes `node` the place of what is emitted next, and of any error."""
        if self.session.is_library:
            self.emitter.span = NOWHERE
        else:
            self.emitter.span = self.callee.source.span(node, self.scope.name)

    def text(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self.text(node.value)}.{node.attr}"
        return node.id if isinstance(node, ast.Name) else ast.unparse(node)

    def liveness(self, following: int) -> Liveness:
        """What is live after each way out of a statement. `following` is live if it just ends."""
        live = {NEXT: following, BREAK: self.loop.after, CONTINUE: self.loop.head, RETURN: RESULT}

        def needed(exits: int) -> int:
            mask = ALWAYS
            for way, variables in live.items():
                if exits & way:
                    mask |= variables
            return mask

        return needed

    def variable(self, name: str) -> Variable | None:
        activation: Activation | None = self
        while activation is not None and name not in activation.scope.globals:
            if name in activation.variables:
                return activation.variables[name]
            activation = activation.callee.parent
        return None

    def sees(self, variable: Variable) -> bool:
        return self.variable(variable.name) is variable

    def read(self, node: ast.Name) -> Term:
        variable = self.variable(node.id)
        binding = variable.binding if variable else None
        if binding and binding.assigned is ir.TRUE and not isinstance(binding.term, Conflict):
            return binding.term
        self.at(node)
        if variable is None:
            name = self.callee.mangled(node.id)
            return self.session.outside.look_up(self.callee.function, name, self.scope.locals)
        if binding is None:
            raise self._unassigned(variable)
        if isinstance(binding.term, Conflict):
            raise CompileError(f"'{node.id}' {binding.term.problem}", hint=binding.term.hint)
        self._guard_read(node.id, binding)
        return binding.term

    def _unassigned(self, variable: Variable) -> Exception:
        hint = "Give it a value before this line."
        if variable.name in self.callee.function.__globals__:
            hint = "Assigning to a name anywhere in a function hides the global of that name."
        problem = f"'{variable.name}' is read before it is assigned"
        error = CompileError(problem, self.emitter.span, hint)
        if variable.early_reads is None:
            return error
        variable.early_reads.append(error)
        return Unreachable()

    def _guard_read(self, name: str, binding: Binding) -> None:
        """Emits the check for a read of a variable that only some paths have assigned."""
        emitter = self.emitter
        if not is_numeric(binding.term):
            problem = f"'{name}' is read before it is assigned"
            emitter.require(binding.assigned, UnboundLocalError, problem)
            return

        # A number is zero. This load is dropped as unused, except by the sanitizer: it reports it.
        def read_uninitialised() -> None:
            cell = ir.Allocation(Space.PRIVATE, BOOL, (), name)
            array = emitter.op("allocate", type=Array(BOOL, 0, Space.PRIVATE), attribute=cell)
            emitter.op("load", array)

        if not self.session.is_library:
            emitter.branch(binding.assigned, tuple, read_uninitialised)

    def write(self, name: str, term: Term) -> None:
        variable = self.variable(name)
        if variable is None:
            raise CompileError(
                f"a kernel cannot assign '{name}', which is defined outside it",
                hint="Pass an array and store the value in it; gk.atomic.add keeps a count.",
            )
        if isinstance(term, Real | Pair | Memory | TileValue):
            for leaf in leaves(term):
                if not leaf.name and not isinstance(leaf, ir.Constant):
                    leaf.name = name
        elif not isinstance(term, Literal) and any(isinstance(p, Lazy) for p in parts(term)):
            raise CompileError(
                f"an iterator cannot be kept in '{name}'",
                hint="Write enumerate, zip and their like in the `for` statement itself, or keep "
                "their items with tuple(...).",
            )
        self.paths.bind(variable, Binding(term, self.emitter.span))
