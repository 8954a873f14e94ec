"""A kernel's source beside its IR and assembly, with the lines marked that cost something."""

from __future__ import annotations

import linecache
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import FunctionType

from gpukern.artifact import Artifact
from gpukern.display.markup import FAINT, RULE, Html, caption, element, format_bytes
from gpukern.errors import NOWHERE, CompileError
from gpukern.frontend.syntax.source import first_line, source_of

_REMARKS = {
    "float64": ("#8b5cf6", "This line has float64 values, which are slow on most GPUs."),
    "gather": ("#0ea5e9", "Neighbouring threads load from places that may not be adjacent."),
    "scatter": ("#14b8a6", "Neighbouring threads store to places that may not be adjacent."),
    "bounds check": ("#f59e0b", "An index here could not be proved to be in range."),
}
_MOST_LINES = 2000
_CODE = "margin:0;padding:.5em;font:12px/1.5 monospace;background:none;white-space:pre"

_Marks = Mapping[int, Sequence[str]]


def source_html(function: FunctionType, note: str) -> Html:
    """A kernel that has no code to show."""
    source = _panel("source", _source(function, {}))
    return element("div", caption(function.__name__, note), source)


def listing_html(function: FunctionType, artifact: Artifact) -> Html:
    """The artifact must have been compiled with listings."""
    marks: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for kind, span in artifact.remarks:
        if span != NOWHERE and kind not in marks[span.filename][span.line]:
            marks[span.filename][span.line].append(kind)
    asm = artifact.code.assembly
    if artifact.target == "cpu":  # whose directives and constants would fill the first screen
        asm = re.sub(r"^(\s+\.|\.LCPI).*\n", "", asm, flags=re.MULTILINE)
    texts = {"IR": artifact.ir, "assembly": asm}
    panels = [
        _panel("source", _source(function, marks), weight=3),
        *(_panel(title, _shortened(text)) for title, text in texts.items() if text),
    ]
    columns = element("div", *panels, style="display:flex;flex-wrap:wrap;gap:.5em")
    return element("div", caption(function.__name__, *_facts(artifact)), columns)


def _facts(artifact: Artifact) -> list[str]:
    facts = [f"{artifact.target} {artifact.arch}".strip()]
    if block := artifact.signature.block:
        facts.append(f"block {block}")
    if registers := _registers(artifact):
        facts.append(registers)
    return [*facts, f"{format_bytes(artifact.shared_bytes)} of shared memory"]


def _registers(artifact: Artifact) -> str | None:
    asm = artifact.code.assembly
    match artifact.target:
        case "cpu":
            used = set(re.findall(r"%[xyz]mm(\d+)|\bv(\d+)\.", asm))
            return f"{len(used)} vector registers"
        case "amdgpu":
            counts = dict(re.findall(r"\.([sv])gpr_count:\s*(\d+)", asm))
            return f"{counts['v']} vector and {counts['s']} scalar registers"
        case "ptx":
            count = _ask_ptxas(artifact)
            return f"{count} registers" if count else "registers unknown without ptxas"
        case "spir":
            return "registers chosen by the driver"
    return None


def _ask_ptxas(artifact: Artifact) -> str | None:
    """PTX has only virtual registers, so it takes the assembler to count the real ones."""
    try:
        from cuda.pathfinder import find_nvidia_binary_utility

        ptxas = find_nvidia_binary_utility("ptxas")
    except ImportError:
        ptxas = None
    if not (ptxas := ptxas or shutil.which("ptxas")):
        return None
    command = [ptxas, "--verbose", f"--gpu-name={artifact.arch}", "-o", os.devnull, "-"]
    done = subprocess.run(command, input=artifact.code.binary, capture_output=True, check=False)
    used = re.search(rb"Used (\d+) registers", done.stdout + done.stderr)
    return used[1].decode() if used else None


def _source(function: FunctionType, marks: Mapping[str, _Marks]) -> Html:
    """The kernel, and after it the lines of its helpers that have marks."""
    try:
        source = source_of(function)
    except CompileError as error:
        return element("span", error.message, style=FAINT)
    filename, node = source.filename, source.scope.node
    first = first_line(node)
    own = list(enumerate(source.lines[first - 1 : node.end_lineno], first))
    rows = [_line(number, text, marks.get(filename, {}).get(number, ())) for number, text in own]
    shown = {(filename, number) for number, _ in own}
    for file, lines in marks.items():
        if rest := sorted(number for number in lines if (file, number) not in shown):
            rows.append(element("div", "\nin helpers:", style=FAINT, title=file))
            rows += (_line(n, linecache.getline(file, n), lines[n]) for n in rest)
    return Html("".join(rows))


def _line(number: int, text: str, kinds: Sequence[str]) -> Html:
    gutter = element("span", f"{number:>4}  ", style=f"{FAINT};user-select:none")
    indent = " " * (6 + len(text) - len(text.lstrip()))
    badges = ["\n", indent, *map(_badge, kinds)] if kinds else []
    style = "white-space:pre-wrap;word-break:normal" + (";background:#8882" if kinds else "")
    return element("div", gutter, text.rstrip(), *badges, style=style)


def _badge(kind: str) -> Html:
    colour, meaning = _REMARKS[kind]
    style = f"background:{colour}55;border-radius:.6em;padding:0 .5em;margin-right:.4em"
    return element("span", kind, style=style, title=meaning)


def _shortened(text: str) -> str:
    lines = text.expandtabs(4).splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"… and {len(lines) - _MOST_LINES} more lines"]
    return "\n".join(lines)


def _panel(title: str, contents: str, weight: int = 2) -> Html:
    heading = element("div", title, style=f"{FAINT};padding:.2em .5em;border-bottom:{RULE}")
    code = element("pre", contents, style=f"{_CODE};overflow:auto;max-height:32em")
    style = f"flex:{weight} 1 {8 * weight}em;min-width:0;border:{RULE};border-radius:4px"
    return element("div", heading, code, style=style)
