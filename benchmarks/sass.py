"""Counts the instructions on a kernel's common path, in the listing that nvdisasm prints.

The common path is the one that does the most work (floating-point arithmetic, memory accesses and
barriers) and, among those, the shortest. It passes no unconditional call or returning global
atomic: those open the slow cases of division, square root and float atomics, and the report of a
failed check.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

_LABEL = re.compile(r"(\S+):")
_INSTRUCTION = re.compile(r"/\*[0-9a-f]+\*/\s+(@!?\w+\s+)?([\w.]+)\s*(.*?)\s*;")
_TARGET = re.compile(r"`\((\.L\w+)\)")
_WORK = re.compile(r"([FD]ADD|[FD]MUL|[FD]FMA|MUFU|HMMA|LDG(STS)?|STG|LDSM?|STS|ATOMS|REDG?|BAR)\b")
_COLD = re.compile(r"(CALL|ATOMG?|LDG.E.STRONG|RET|BPT)\b")
_STORE = "STG|REDG?|global_store|global_atomic"

END = -1
Path = list[int]


@dataclass(frozen=True)
class Instruction:
    opcode: str
    successors: tuple[int, ...]
    """The positions that may run next on the common path; `END` after an exit."""
    is_work: bool


@dataclass(frozen=True)
class Marker:
    """An opcode that one iteration of a source loop runs `count` times, however it is unrolled.

    Opcodes are patterns. `without` tells the loop from others that hold the same one.
    """

    opcode: str
    count: int
    without: str = ""


def parse(listing: str, kernel: str) -> list[Instruction]:
    """The instructions of the entry point `kernel`."""
    section = listing.partition(f"\n.text.{kernel}:\n")[2].partition("\n//--")[0]
    labels: dict[str, int] = {}
    rows: list[tuple[str, ...]] = []
    for line in map(str.strip, section.splitlines()):
        if label := _LABEL.fullmatch(line):
            labels[label[1]] = len(rows)
        elif found := _INSTRUCTION.match(line):
            rows.append(found.groups(""))
    if not rows:
        raise ValueError(f"the listing has no kernel {kernel!r}")

    def successors(position: int, guard: str, opcode: str, operands: str) -> tuple[int, ...]:
        following = (position + 1,) if position + 1 < len(rows) else ()
        target = _TARGET.search(operands)
        # ptxas writes some far branches as calls to a label of the same function.
        if target and opcode.startswith(("BRA", "CALL")):
            conditional = guard or target.start() > 0
            return (labels[target[1]], *(following if conditional else ()))
        if opcode == "EXIT":
            return (END, *(following if guard or operands else ()))
        return () if _COLD.match(opcode) and not guard else following

    return [
        Instruction(row[1], successors(position, *row), bool(_WORK.match(row[1])))
        for position, row in enumerate(rows)
    ]


def count(code: list[Instruction], loops: Sequence[Marker], inner: Marker | None) -> float:
    """One iteration of each of the hot `loops`, or a whole thread if there are none."""
    if not loops:
        return per_thread(code, inner)
    return sum(per_iteration(code, marker, inner) for marker in loops)


def access_widths(code: list[Instruction]) -> list[int]:
    """The bytes of each global load and store that is in no loop."""
    looping = {position for trip in _trips(code, innermost=False) for position in trip}
    opcodes = (each.opcode for position, each in enumerate(code) if position not in looping)
    found = (re.match(r"(?:LDG|STG)\.E(?:\.[US]?(\d+))?", opcode) for opcode in opcodes)
    return [int(each[1] or 32) // 8 for each in found if each]


def busiest_trip(code: list[Instruction], opcode: str) -> list[Instruction]:
    """The common path of one trip round the loop that holds the most of an opcode."""
    trip = max(_trips(code, innermost=False), key=lambda x: _count(code, x, opcode), default=[])
    if not _count(code, trip, opcode):
        raise ValueError(f"no loop holds {opcode}")
    return [code[position] for position in trip if code[position].opcode != "NOP"]


def loaded_bytes(path: list[Instruction]) -> int:
    """What a thread reads from global memory, into registers or into shared memory."""
    loads = (each.opcode for each in path if re.match(r"LDG(STS)?\.", each.opcode))
    widths = (re.search(r"\.[US]?(\d+)(?:\.|$)", opcode) for opcode in loads)
    return sum(int(found[1]) // 8 if found else 4 for found in widths)


def per_iteration(code: list[Instruction], marker: Marker, inner: Marker | None = None) -> float:
    """Instructions per source iteration, in the tightest loop that holds `marker`.

    If the source has a loop inside this one, `inner` is what that runs in all its iterations.
    """
    costs = []
    for trip in _trips(code, innermost=inner is None):
        iterations, rest = divmod(_count(code, trip, marker.opcode), marker.count)
        if iterations and not rest and not (marker.without and _count(code, trip, marker.without)):
            total = inner and Marker(inner.opcode, inner.count * iterations)
            costs.append(_executed(code, trip, total) / iterations)
    if not costs:
        raise ValueError(f"no loop holds a multiple of {marker.count} {marker.opcode}")
    return min(costs)


def per_thread(code: list[Instruction], inner: Marker | None = None) -> float:
    """Instructions from entry to exit. `inner` is what the source's loop runs in all, if any."""
    path = _common_path(code, _back_edges(code), 0, END)
    if not _count(code, path, _STORE):
        raise ValueError("no path free of calls reaches the kernel's store")
    return _executed(code, path, inner)


def _executed(code: list[Instruction], path: Path, total: Marker | None) -> float:
    """The length of `path`, with a loop on it repeated until `total` is reached."""
    length = _length(code, path)
    missing = total.count - _count(code, path, total.opcode) if total else 0
    if not (total and missing):
        return length
    for trip in _trips(code, innermost=True):
        if missing > 0 and trip[0] in path[1:] and (each := _count(code, trip, total.opcode)):
            return length + _length(code, trip) * missing / each
    raise ValueError(f"the common path does not come to {total.count} {total.opcode}")


def _trips(code: list[Instruction], innermost: bool) -> list[Path]:
    """The common path of one trip round each loop."""
    back_edges = _back_edges(code)
    headers = {header for _, header in back_edges} if innermost else set()
    trips = (_common_path(code, back_edges, header, latch) for latch, header in back_edges)
    return [trip for trip in trips if trip and headers.isdisjoint(trip[1:])]


def _back_edges(code: list[Instruction]) -> set[tuple[int, int]]:
    """The edges that close a loop. A jump back from out-of-line code is not one."""
    edges, seen = set(), {0, END}
    stack = {0: iter(code[0].successors)}
    while stack:
        position = next(reversed(stack))
        successor = next(stack[position], None)
        if successor is None:
            stack.popitem()
        elif successor in stack:
            edges.add((position, successor))
        elif successor not in seen:
            seen.add(successor)
            stack[successor] = iter(code[successor].successors)
    return edges


def _common_path(
    code: list[Instruction], back_edges: set[tuple[int, int]], start: int, goal: int
) -> Path:
    """The positions from `start` to `goal`, or none if every way there is cold."""
    graph: dict[int, list[int]] = {}
    pending = [start]
    while pending:
        position = pending.pop()
        if position not in graph:
            successors = () if position in (goal, END) else code[position].successors
            graph[position] = [to for to in successors if (position, to) not in back_edges]
            pending += graph[position]

    # From each position: the most work, minus the length, and the position to go to for that.
    best = {goal: (0, 0, goal)}
    for position in TopologicalSorter(graph).static_order():
        if choices := [(*best[to][:2], to) for to in graph[position] if to in best]:
            work, shortness, to = max(choices)
            best[position] = (work + code[position].is_work, shortness - 1, to)
    if start not in best:
        return []
    path = [start]
    while path[-1] != goal:
        path.append(best[path[-1]][2])
    return [position for position in path if position != END]


def _count(code: list[Instruction], path: Path, opcode: str) -> int:
    return sum(bool(re.match(f"(?:{opcode})(?:[._]|$)", code[at].opcode)) for at in path)


def _length(code: list[Instruction], path: Path) -> int:
    return len(path) - _count(code, path, "NOP|s_nop")
