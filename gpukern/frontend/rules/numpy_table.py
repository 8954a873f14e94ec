"""The rules of NumPy's functions, but for the decompositions in `linalg`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpukern.frontend.rules import creation, views
from gpukern.frontend.rules.array_operators import broadcasting, with_output
from gpukern.frontend.rules.folding import at_compile_time
from gpukern.frontend.rules.products import PRODUCTS
from gpukern.frontend.rules.reductions import REDUCTIONS
from gpukern.frontend.rules.ufuncs import NUMPY_FUNCTIONS
from gpukern.frontend.terms import ArrayView, Term
from gpukern.frontend.terms.emitter import Emitter, Rule


def _of_arrays(function: Any, rule: Rule) -> Rule:
    """One of NumPy's functions of numbers, for arrays too."""
    general = broadcasting(rule, f"np.{function.__name__}()")
    if isinstance(function, np.ufunc) and function.nout == 1:
        return with_output(function.__name__, function.nin, general)
    return with_output("clip", 3, general) if function is np.clip else general


def _part(which: int, emitter: Emitter, val: Term) -> Term:
    """`np.real` or `np.imag`, which give views."""
    if (
        isinstance(val, ArrayView)
        and val.shape
        and (not which or val.type.element.dtype.kind == "c")
    ):
        return views.part(which, emitter, val)
    function = (np.real, np.imag)[which]
    return _of_arrays(function, NUMPY_FUNCTIONS[function])(emitter, val)


_ON_DTYPES = np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.result_type
NUMPY: dict[object, Rule] = {
    **{function: _of_arrays(function, rule) for function, rule in NUMPY_FUNCTIONS.items()},
    np.real: functools.partial(_part, 0),
    np.imag: functools.partial(_part, 1),
    **creation.CREATION,
    **views.VIEWS,
    **REDUCTIONS,
    **PRODUCTS,
    np.matmul: with_output("matmul", 2, PRODUCTS[np.matmul]),
    **{function: functools.partial(at_compile_time, function) for function in _ON_DTYPES},
}
