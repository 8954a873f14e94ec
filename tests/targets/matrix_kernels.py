"""Kernels of the ops for matrix units, which only the lowering of tiles makes, written as IR."""

import dataclasses

import ml_dtypes
import numpy as np

import gpukern as gk
from gpukern import targets
from gpukern.jit.bodies import PythonBody
from gpukern.jit.kernel import Kernel
from gpukern.signature import Options
from gpukern.types import BFLOAT16
from tests.ir.parser import parse


@dataclasses.dataclass
class TextBody(PythonBody):
    text: str

    def translate(self, signature, options, frame):
        translation = super().translate(signature, options, frame)
        return dataclasses.replace(translation, function=parse(self.text))


def kernel_from(text):
    """A kernel of two arrays, or of four."""
    function = (lambda a, b: None) if text.count("global ") == 2 else lambda a, b, c, d: None
    return Kernel(function, "auto", Options(), False, TextBody(function, text))


def units_at_hand(target):
    """The matrix units of a target's devices, each with a device that has it."""
    traits = targets.codegen(target).traits
    devices = (each for each in gk.devices() if each.target == target)
    return {unit: each for each in devices for unit in traits(each.arch).matrix_units}


def device_with_copies(target):
    """One that has asynchronous copies, if there is one."""
    traits = targets.codegen(target).traits
    devices = (each for each in gk.devices() if each.target == target)
    return next((each for each in devices if traits(each.arch).copies_async), None)


def names(stem, count, type=""):
    return ", ".join(f"%{stem}{n}" + (type and f": {type}") for n in range(count))


def lines(template, count):
    return "\n    ".join(template.format(n=n) for n in range(count))


def product_kernel(unit):
    """Each thread reads its registers from its rows of `a`, `b` and `c`, and writes that of `d`.

    Only those that have such a row write, though all must take part in the product.
    """
    a, b, c, total = unit.words(unit.a), unit.words(unit.b), unit.c.size, unit.total
    words = "global uint32[:, :]"
    return kernel_from(f"""
def product(%a: {words}, %b: {words}, %c: global {total}[:, :], %d: global {total}[:, :]):
    %t: int64 = thread_index[0]
    {lines("%a{n}: uint32 = load %a, %t, {n}", a)}
    {lines("%b{n}: uint32 = load %b, %t, {n}", b)}
    {lines(f"%c{{n}}: {total} = load %c, %t, {{n}}", c)}
    {names("d", c, total)} = mma[{unit}] {names("a", a)}, {names("b", b)}, {names("c", c)}
    %wanted: int64 = extent[0] %d
    %is_wanted: bool = lt %t, %wanted
    if %is_wanted:
    {lines("    store %d, %t, int64({n}), %d{n}", c)}
""")


def positions(fragment):
    """The rows and the columns of each lane's elements, as an index."""
    lanes, elements = range(1 << len(fragment.lanes)), range(fragment.size)
    table = np.array([[fragment.position(lane, n) for n in elements] for lane in lanes])
    return table[..., 0], table[..., 1]


def matrices_for(unit):
    """`a`, `b` and `c`, of integers whose products and sums are exact."""
    (m, n, k), random = unit.shape, np.random.default_rng(0)
    return [random.integers(-100, 100, shape) for shape in ((m, k), (k, n), (m, n))]


def registers(unit, a, b, c):
    """The arguments of `product_kernel` for these matrices, laid out as the unit says."""
    dtype = ml_dtypes.bfloat16 if unit.factor is BFLOAT16 else unit.factor.dtype
    pairs = (a, unit.a), (b, unit.b)
    factors = [x[positions(fragment)].astype(dtype, "C").view(np.uint32) for x, fragment in pairs]
    c = c[positions(unit.c)].astype(unit.total.dtype, "C")
    return *factors, c, np.zeros_like(c)


def matrix_loader(name, count, padding=0):
    """Copies `x`, of 32 rows of 64 halves, to shared memory, and loads the start of each row."""
    return kernel_from(f"""
def loader(%x: global uint16[:, :], %out: global uint32[:, :]):
    %t: int64 = thread_index[0]
    %rows: shared uint16[:, :] = allocate[uint16 (32, {64 + padding})]
    for %i: int64 in range(0, 32, 1):
        %j: int64 = mul %t, 2
        %pair: uint32 = load_vector %x, %i, %j
        store_vector %rows, %i, %j, %pair
    barrier
    {names("m", count, "uint32")} = {name} %rows, %t, 0
    {lines("store %out, %t, int64({n}), %m{n}", count)}
""")


def copier(element, size, wait="await_copies[0]"):
    """Thread `t` copies `size` bytes of row `t` of `x`, as far as that goes, to row `t` of `out`.

    Rows beyond the last are zeros. It passes through shared memory, where another thread reads it.
    """
    count = size // element.itemsize
    return kernel_from(f"""
def copier(%x: global {element}[:, :], %out: global {element}[:, :]):
    %t: int64 = thread_index[0]
    %rows: shared {element}[:, :] = allocate[{element} (64, {count})]
    %height: int64 = extent[0] %x
    %width: int64 = extent[1] %x
    %is_inside: bool = lt %t, %height
    %most: int64 = minimum %width, {count}
    %some: int64 = select %is_inside, %most, 0
    %bytes: int64 = mul %some, {element.itemsize}
    %valid: int32 = cast %bytes
    %far: int64 = select %is_inside, %t, 1000000000001
    copy_async %rows, %t, int64(0), %x, %far, int64(0), {size}, %valid
    commit_copies
    {wait}
    barrier
    %other: int64 = sub 63, %t
    for %j: int64 in range(0, {count}, 1):
        %item: {element} = load %rows, %other, %j
        store %out, %other, %j, %item
""")


def packer(element):
    """Packs the floats of each row of `x` as `element`s, and a neighbour unpacks them."""
    count = 4 // element.itemsize
    return kernel_from(f"""
def packer(%x: global float32[:, :], %out: global float32[:, :]):
    %t: int64 = thread_index[0]
    {lines("%x{n}: float32 = load %x, %t, {n}", count)}
    {lines(f"%e{{n}}: {element} = cast %x{{n}}", count)}
    %word: uint32 = pack {names("e", count)}
    %passed: uint32 = shuffle_xor %word, int64(1)
    {lines(f"%u{{n}}: {element} = unpack[{{n}}] %passed", count)}
    {lines("%y{n}: float32 = cast %u{n}", count)}
    {lines("store %out, %t, int64({n}), %y{n}", count)}
""")
