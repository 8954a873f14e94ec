"""A fused multiply-add in integer arithmetic, for a device whose own is not exact.

A significand is a pair of words as wide as the float, the high one first. That holds a whole
product, with room for a carry above it and for a sticky bit below.
"""

import numpy as np

from gpukern.language.scalars import clz, mulhi
from gpukern.library.formats import Float, Integer, format_of, sign_bit


def unpack(x: Float) -> tuple[Integer, Integer]:
    """The significand, moved to the top of a word, and the biased exponent of that top bit."""
    form = format_of(x)
    bits = abs(x).view(form.unsigned)
    exponent = np.maximum(bits >> form.fraction_bits, 1)
    significand = bits - ((exponent - 1) << form.fraction_bits)
    zeros = np.int32(clz(significand))
    spare = form.width - 1 - form.fraction_bits
    return significand << form.unsigned(zeros), np.int32(exponent) + spare - zeros


# As in NumPy, a shift by a word or more gives zero, and so does one whose count has wrapped.
def shift_left(high: Integer, low: Integer, count: Integer, width: int) -> tuple[Integer, Integer]:
    return high << count | low >> (width - count) | low << (count - width), low << count


def shift_right(high: Integer, low: Integer, count: Integer, width: int) -> tuple[Integer, Integer]:
    """The lowest bit of the result is also set if any that was lost was."""
    upper = high >> count
    lower = low >> count | high << (width - count) | high >> (count - width)
    high_again, low_again = shift_left(upper, lower, count, width)
    return upper, lower | low.dtype.type((high_again != high) | (low_again != low))


def negate_if(condition: bool, high: Integer, low: Integer) -> tuple[Integer, Integer]:
    return (~high + high.dtype.type(low == 0), ~low + 1) if condition else (high, low)


def round_to_float(like: Float, significand: Integer, exponent: Integer) -> Float:
    """The float nearest to what `unpack` might have given, or the even one of two."""
    form = format_of(like)
    stored = np.maximum(exponent, 1)
    excess = form.unsigned(form.width - 3 - form.fraction_bits + stored - exponent)
    kept = significand >> excess  # with two bits to round by
    kept = kept | form.unsigned(kept << excess != significand)
    bits = (form.unsigned(stored - 1) << form.fraction_bits) + ((kept + 1 + (kept >> 2 & 1)) >> 2)
    return like.dtype.type(np.inf) if exponent > 2 * form.bias else bits.view(like.dtype)


def fma(x: Float, y: Float, z: Float) -> Float:
    form = format_of(x)
    (a, a_exponent), (b, b_exponent), (c, c_exponent) = unpack(x), unpack(y), unpack(z)
    product_exponent = a_exponent + b_exponent - (form.bias - 1)
    product = mulhi(a, b >> 1), a * (b >> 1)
    addend = c >> 1, form.unsigned(0)

    product_is_negative = sign_bit(x) != sign_bit(y)
    product_leads = product_exponent > c_exponent
    first, second = (product, addend) if product_leads else (addend, product)
    gap = form.unsigned(abs(product_exponent - c_exponent))
    high, low = shift_right(second[0], second[1], gap, form.width)
    subtracts = product_is_negative != sign_bit(z)
    high, low = negate_if(subtracts, high, low)
    low = low + first[1]
    high = high + first[0] + form.unsigned(low < first[1])
    changes_sign = subtracts & (high.view(form.signed) < 0)
    high, low = negate_if(changes_sign, high, low)

    zeros = np.int32(clz(high) if high != 0 else form.width + clz(low))
    high, low = shift_left(high, low, form.unsigned(zeros), form.width)
    exponent = np.maximum(product_exponent, c_exponent) + 1 - zeros
    result = round_to_float(x, high | form.unsigned(low != 0), exponent)
    is_negative = (product_is_negative if product_leads else sign_bit(z)) != changes_sign
    result = x.dtype.type(0) if high == 0 else -result if is_negative else result

    result = x * y if z == 0 else result if abs(z) < np.inf else z
    is_ordinary = (x != 0) & (y != 0) & (abs(x) < np.inf) & (abs(y) < np.inf)
    return result if is_ordinary else x * y + z
