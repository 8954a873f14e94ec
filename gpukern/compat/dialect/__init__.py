"""Numba's typing of kernels, as a dialect of the front end."""

from gpukern.compat.dialect import arrays, objects, rules, ufuncs
from gpukern.compat.dialect.overloads import NumbaPromotion
from gpukern.frontend.terms.emitter import Dialect
from gpukern.types import INT32

NUMBA = Dialect(
    rules.binary,
    rules.unary,
    rules.compare,
    rules.rule_for,
    promotion=NumbaPromotion,
    stand_in=objects.stand_in,
    position_type=INT32,
    merges_integers_as_floats=True,
    calls_special_methods=False,
    unwraps_single_records=True,
    overlap_buffer_bytes=1024,
    takes_0d_index_as_integer=True,
    array_operator=ufuncs.array_operator,
    array_method=arrays.METHODS.get,
    index_error_suffix=(
        "; Numba does not check indices, and gpukern.compat.install(checks=False) or "
        "cuda.jit(checks=False) turns the check off here too"
    ),
)
