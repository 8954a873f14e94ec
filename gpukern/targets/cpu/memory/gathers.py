"""Accesses whose lanes are far apart, or anywhere.

Each lane's row moves in pieces of up to four elements, and a transposition in registers turns those
into vectors across the lanes.
"""

from __future__ import annotations

from collections.abc import Sequence

from gpukern.ir import Op
from gpukern.lowering.memory import alignment_of, element_of
from gpukern.lowering.model import memory_type
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.memory import spans
from gpukern.targets.cpu.memory.addresses import Addresses

WIDEST_PIECE = 4


def load(gang: Gang, op: Op, addresses: Addresses, count: int) -> list[Operand]:
    """Gives a vector for each element of the row."""
    body, scalar = gang.body, element_of(op)
    zeros = Operand(memory_type(scalar), "zeroinitializer", gang.lanes)
    gap = addresses.gap(scalar.itemsize)
    is_native = count == 1 and gang.cpu.has_masks and scalar.itemsize >= 4
    mask = gang.active if is_native else gang.active.like(True)
    if gang.mask and not is_native:
        if gap and 0 < gap <= spans.LONGEST_GAP and spans.can_overread(op):
            start = spans.readable(gang, op, spans.Span.of(gang, addresses, gap, count))
            addresses = addresses._replace(pointer=start, offset=addresses.offset.like(0))
        else:
            addresses = addresses.safe_to_read(gang)
    # At constant distances, a load for each lane takes half as long as a gather instruction.
    if count == 1 and (addresses.gap(scalar.itemsize) is None or (is_native and gang.mask)):
        where = addresses.of_all_lanes(gang)
        return [call_masked(body, op, "gather", zeros, where, [mask, zeros])]
    if gang.has_many_rows and addresses.offset.lanes and not addresses.pointer.lanes:
        return _call_to_read(gang, op, addresses, count)
    columns = _read_rows(gang, op, addresses, count)
    return list(map(body.freeze, columns)) if gang.mask else columns


def _call_to_read(gang: Gang, op: Op, addresses: Addresses, count: int) -> list[Operand]:
    """Shares one copy of the code, as LLVM would take long over many, and spill their values."""
    body, like = gang.body, Operand(memory_type(element_of(op)), "poison", gang.lanes)

    def define(inner: Gang, out: Operand, pointer: Operand, offset: Operand) -> None:
        inner.lanes, places = gang.lanes, addresses._replace(pointer=pointer, offset=offset)
        for n, column in enumerate(_read_rows(inner, op, places, count)):
            target = _element(inner.body, like, out, n * like.lanes)
            inner.body.do(f"store {column}, {target}, align 1")

    kinds = "rows", like.suffix, count, addresses.offset.element, addresses.unit, alignment_of(op)
    out = body.alloca(f"[{count} x {like.type}]", 64)
    gang.call(".".join(map(str, kinds)), define, out, addresses.pointer, addresses.offset)
    sources = (_element(body, like, out, n * like.lanes) for n in range(count))
    return [body.let(like.element, f"load {like.type}, {x}, align 1", like.lanes) for x in sources]


def _read_rows(gang: Gang, op: Op, addresses: Addresses, count: int) -> list[Operand]:
    body, address_of = gang.body, addresses.by_lane(gang)
    zeros = Operand(memory_type(element_of(op)), "zeroinitializer", gang.lanes)
    starts = [address_of(literal("i32", lane)) for lane in range(gang.lanes)]

    def read(start: Operand, first: int, length: int) -> Operand:
        type = zeros._replace(lanes=length).type
        where = _element(body, zeros, start, first)
        return body.let(zeros.element, f"load {type}, {where}, align {alignment_of(op)}", length)

    columns: list[Operand] = []
    for first, length, width in _pieces(op, count):
        if length == 1:
            column = zeros
            for lane, start in enumerate(starts):
                instruction = f"insertelement {column}, {read(start, first, 0)}, i32 {lane}"
                column = body.let(zeros.element, instruction, gang.lanes)
            columns.append(column)
        else:
            order = [min(n, length) for n in range(width)]
            pieces = [gang.permute(read(start, first, length), order) for start in starts]
            if length < width:
                pieces = [_fenced(body, piece) for piece in pieces]
            joined = [_fenced(body, gang.concatenate(pieces[n::width])) for n in range(width)]
            columns += _transpose(gang, joined)[:length]
    return columns


def store(gang: Gang, op: Op, addresses: Addresses, values: Sequence[Operand]) -> None:
    body, like = gang.body, values[0]
    is_native = gang.cpu.has_masks and element_of(op).itemsize >= 4
    if len(values) == 1 and (is_native or not gang.mask):
        call_masked(body, op, "scatter", like, addresses.of_all_lanes(gang), [gang.active])
        return
    address_of, staged = addresses.by_lane(gang), []
    for first, length, width in _pieces(op, len(values)):
        columns = [values[first + min(n, length - 1)] for n in range(width)]
        space = stage(gang, columns)
        staged.append((space, first, length, like._replace(lanes=width).type))

    def write(lane: Operand) -> None:
        start = address_of(lane)
        for space, first, length, stride in staged:
            source = body.let("ptr", f"getelementptr {stride}, {space}, {lane}")
            type = like._replace(lanes=length if length > 1 else 0).type
            piece = body.let(type, f"load volatile {type}, {source}, align 1")
            target = _element(body, like, start, first)
            body.do(f"store {piece}, {target}, align {alignment_of(op)}")

    gang.each_lane(gang.bits(gang.active), write)


def stage(gang: Gang, columns: Sequence[Operand]) -> Operand:
    """Puts each lane's elements of the columns side by side on the stack. Gives the address."""
    width, lanes = len(columns), columns[0].lanes
    sources = [place % width * lanes + place // width for place in range(width * lanes)]
    if lanes >= width:
        squares = (lane % width * lanes + lane - lane % width for lane in range(lanes))
        sources = [first + n for first in squares for n in range(width)]
        columns = _transpose(gang, columns)
    if width > 1:
        columns = [_fenced(gang.body, each) for each in columns]
    in_order = gang.permute(gang.concatenate(columns), sources)
    space = gang.body.alloca(in_order.type, 64)
    gang.body.do(f"store {in_order}, {space}, align 64")
    return space


def _pieces(op: Op, count: int) -> list[tuple[int, int, int]]:
    """Cuts a row up: the start and the length of each piece, and the power of two that holds it."""
    most = min(WIDEST_PIECE, 16 // element_of(op).itemsize)
    lengths = {first: min(most, count - first) for first in range(0, count, most)}
    return [(first, n, 1 << (n - 1).bit_length()) for first, n in lengths.items()]


def _element(body: Body, like: Operand, start: Operand, number: int) -> Operand:
    if not number:
        return start
    return body.let("ptr", f"getelementptr {like.element}, {start}, i64 {number}")


def _fenced(body: Body, vector: Operand) -> Operand:
    """Keeps LLVM from folding a transposition into the shuffles before it, which it does badly."""
    if vector.element not in ("float", "double"):
        return vector
    return body.intrinsic("arithmetic.fence", vector)


def _transpose(gang: Gang, vectors: Sequence[Operand]) -> list[Operand]:
    """Of `n` vectors, transposes each square that `n` adjacent lanes make."""
    size, lanes, half = len(vectors), vectors[0].lanes, len(vectors) // 2
    low = [n - n % size + n % size // 2 + n % 2 * lanes for n in range(lanes)]
    orders = low, [each + half for each in low]
    for _ in range(size.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [gang.shuffle(*pair, order) for pair in pairs for order in orders]
    return list(vectors)


def call_masked(
    body: Body, op: Op, kind: str, data: Operand, where: Operand, rest: Sequence[Operand]
) -> Operand:
    """Calls a masked intrinsic on vectors like `data`, which a store writes."""
    name = f"llvm.masked.{kind}.{data.suffix}.{where.suffix}"
    operands = [where, literal("i32", alignment_of(op)), *rest]
    if not op.results:
        return body.call("void", name, data, *operands)
    return body.call(data.element, name, *operands, lanes=data.lanes)
