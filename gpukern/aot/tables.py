"""Writes the C that differs from module to module: the tables that `native/module.h` declares."""

from __future__ import annotations

import base64
import builtins
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpukern.aot import embedded, interface
from gpukern.aot.architectures import OPENCL_DIALECTS, BuildArch
from gpukern.aot.exports import OPTIONS, Overload, literal, named_items
from gpukern.aot.subclasses import rule_for
from gpukern.aot.versions import BuiltVersion
from gpukern.artifact import CAPTURED, RESERVED_SHARED, Artifact
from gpukern.core import pool
from gpukern.core.opencl import captured_index
from gpukern.core.subset import lay_out
from gpukern.ir import PRINT_LOG_WORDS, Mailbox, Message, Site
from gpukern.signature import (
    HEADER_WORDS,
    Argument,
    ArrayArgument,
    ConstArgument,
    Leaf,
    ObjectArgument,
    ScalarArgument,
    TupleArgument,
    Word,
)
from gpukern.targets.cpu.codegen import MAX_SHARED_BYTES
from gpukern.targets.spir.arch import PRIVATE_BYTES
from gpukern.types import BFLOAT16, Complex, Element, Record

_KINDS = {"b": "BOOL", "i": "SIGNED", "u": "UNSIGNED", "f": "FLOAT"}
_ESCAPES = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
    for byte in range(256)
]
_LEAST_RANK_LIMIT = 8


@dataclass(frozen=True)
class CompiledOverload:
    overload: Overload
    versions: Sequence[BuiltVersion]


def write_tables(
    name: str,
    doc: str,
    exports: Mapping[str, Sequence[CompiledOverload]],
    architectures: Mapping[str, Sequence[BuildArch]],
) -> dict[str, str]:
    """The text of `layout.h` and of `tables.c`."""
    writer = _Writer(tuple(architectures))
    methods = [writer.export(*each) for each in exports.items()]
    contents = _struct(
        objects=_string(f"({', '.join(writer.objects)})"),
        embedded=_string(Path(embedded.__file__).read_text(encoding="utf-8")),
        backends=_braces(f"[{each.upper()}] = &{each}_backend" for each in architectures),
        preference=writer.list("Target", map(str.upper, architectures)),
        instruction_sets=writer.list("int", (str(x.number) for x in architectures.get("cpu", ()))),
    )
    definition = _struct(
        m_base="PyModuleDef_HEAD_INIT",
        m_name=_string(name),
        m_doc=_string(doc),
        m_methods="methods",
        m_slots="module_slots",
    )
    source = [
        '#include "module.h"',
        *writer.definitions,
        f"const Contents contents = {contents};",
        f"static PyMethodDef methods[] = {_braces([*methods, '{0}'])};",
        f"static PyModuleDef definition = {definition};",
        f"PyMODINIT_FUNC {_initialiser(name)}(void) {{ return PyModuleDef_Init(&definition); }}\n",
    ]
    everything = [each for overloads in exports.values() for each in overloads]
    layout = _layout(everything, len(writer.objects), "cpu" in architectures)
    return {"layout.h": layout, "tables.c": "\n".join(source)}


def _initialiser(name: str) -> str:
    """The symbol by which Python starts a module."""
    if name.isascii():
        return f"PyInit_{name}"
    return f"PyInitU_{name.encode('punycode').decode().replace('-', '_')}"


def _layout(everything: Sequence[CompiledOverload], objects: int, has_cpu: bool) -> str:
    """The text of `layout.h`: the core's constants, and the largest sizes in this module."""
    signatures = [each.overload.signature for each in everything]
    leaves = [each.leaves() for each in signatures]
    rank = max(_LEAST_RANK_LIMIT, *(each.forall or 0 for each in signatures))
    words = max(sum(leaf.argument.words for leaf in each) for each in leaves)
    mailboxes = (version.artifact.mailbox_words for each in everything for version in each.versions)
    constants = {
        **{f"WORD_{word.name}": word.value for word in Word},
        **{f"MAILBOX_{word.name}": word.value for word in Mailbox},
        **{name: number for number, name in enumerate(OPENCL_DIALECTS)},
        "HEADER_WORDS": HEADER_WORDS,
        "TINY_WORK": pool.TINY_WORK,
        "LONG_WORK": pool.LONG_WORK,
        "POOL_OUT_OF_MEMORY": pool.OUT_OF_MEMORY,
        "PRINT_LOG_WORDS": PRINT_LOG_WORDS,
        "CPU_SHARED_BYTES": MAX_SHARED_BYTES,
        "HAS_CPU": int(has_cpu),
        "OBJECTS": objects,
        "MAILBOX_WORDS": max(mailboxes),
        "MOST_RANK": rank,
        "MOST_WORDS": HEADER_WORDS + rank + words,
        "MOST_ARRAYS": max(1, *map(len, leaves)),
        "MOST_PARAMETERS": max(1, *(len(each.names) for each in signatures)),
    }
    return "".join(f"#define {name} {value}\n" for name, value in constants.items())


class _Writer:
    """Each method gives an initialiser, having defined the arrays that it points to."""

    def __init__(self, targets: tuple[str, ...]) -> None:
        self.targets = targets
        self.definitions: list[str] = []
        self.objects = [*map(repr, OPTIONS), repr(targets)]
        self._names: dict[tuple[str, str], str] = {}

    def array(self, type: str, initialiser: str) -> str:
        """The name of a constant C array. Equal ones are defined once."""
        if (type, initialiser) not in self._names:
            name = self._names[type, initialiser] = f"table{len(self._names)}"
            self.definitions.append(f"static const {type} {name}[] = {initialiser};")
        return self._names[type, initialiser]

    def list(self, type: str, items: Iterable[str]) -> str:
        entries = tuple(items)
        return f"{{{self.array(type, _braces(entries))}, {len(entries)}}}" if entries else "{0}"

    def table(self, table: tuple[Any, ...]) -> str:
        """The name of a tuple that is laid out for the core. A word may be a symbol's name."""

        def store(words: Iterable[int | str]) -> str:
            cast = (f"(int64_t){x}" if isinstance(x, str) else int(x) for x in words)
            return self.array("int64_t", _braces(cast))

        return lay_out(table, store)

    def object(self, source: str | None) -> int:
        """The index in `objects` of a Python expression's value, or -1 for none."""
        if source is None:
            return -1
        if source not in self.objects:
            self.objects.append(source)
        return self.objects.index(source)

    def export(self, name: str, compiled: Sequence[CompiledOverload]) -> str:
        """The `PyMethodDef` of one function."""
        overloads = [each.overload for each in compiled]
        loose = [each.key(numbers=False) for each in overloads]
        entries = (
            self.overload(each, loose.count(key) > 1)
            for each, key in zip(compiled, loose, strict=True)
        )
        fields = _struct(name=_string(name), overloads=self.list("Overload", entries))
        table = self.array("Export", _braces([fields]))
        self.definitions.append(
            f"static PyObject *call_{table}(PyObject *Py_UNUSED(module), PyObject *const *values, "
            "Py_ssize_t count, PyObject *names) "
            f"{{ return launch({table}, values, count, names); }}"
        )
        return _struct(
            ml_name=_string(name),
            ml_meth=f"(PyCFunction)(void (*)(void))call_{table}",
            ml_flags="METH_FASTCALL | METH_KEYWORDS",
            ml_doc=_string(interface.native_docstring(overloads)),
        )

    def overload(self, compiled: CompiledOverload, prefers_exact_types: bool) -> str:
        overload = compiled.overload
        leaves = iter(overload.signature.leaves())
        parameters = (
            _struct(
                name=self.object(repr(each.name)),
                fallback=self.object(each.default),
                argument=self.argument(overload, each.name, each.argument, leaves),
            )
            for each in overload.parameters
        )

        groups: dict[str, builtins.list[BuiltVersion]] = {
            f"[{target.upper()}][{is_forall}][{is_aligned}]": []
            for target, is_forall, is_aligned in itertools.product(self.targets, (0, 1), (0, 1))
        }
        for each in compiled.versions:
            target, is_forall = each.artifact.target, each.artifact.signature.forall is not None
            groups[f"[{target.upper()}][{is_forall:d}][{each.is_aligned:d}]"].append(each)
        return _struct(
            summary=_string(interface.summary(overload)),
            parameters=self.list("Parameter", parameters),
            positional=sum(not each.is_keyword_only for each in overload.parameters),
            prefers_exact_types=prefers_exact_types,
            block=_braces(overload.signature.block or [0]),
            needs_block=overload.needed_block is not None,
            forall=overload.signature.forall or 0,
            forall_refusal=_string(overload.forall_refusal),
            versions=_braces(f"{at} = {self.versions(overload, x)}" for at, x in groups.items()),
        )

    def argument(
        self, overload: Overload, name: str, argument: Argument, leaves: Iterator[Leaf]
    ) -> str:
        if isinstance(argument, ConstArgument):
            source = literal(argument.value)
            constant = self.object(source or repr(repr(argument.value)))
            form = "CONSTANT" if source else "SPELLED_CONSTANT"
            return _struct(form=form, name=_string(name), constant=constant)
        if isinstance(argument, ObjectArgument):
            return _struct(
                form="OBJECT",
                name=_string(name),
                subclasses=self.object(repr((argument.owner.__name__, argument.absent))),
                constant=self.object(repr(argument.names)),
                items=self.items(overload, name, argument, leaves),
            )
        rule = *_, needs_own_class = rule_for(argument, overload.understood)
        subclasses = self.object(repr(rule))
        shared: dict[str, str | int] = {"name": _string(name), "subclasses": subclasses}
        if isinstance(argument, TupleArgument):
            return _struct(
                form="TUPLE",
                **shared,
                needs_own_class=needs_own_class,
                constant=self.object(repr(argument.fields) if argument.fields else None),
                items=self.items(overload, name, argument, leaves),
            )
        word = next(leaves).word - HEADER_WORDS - (overload.signature.forall or 0)
        if isinstance(argument, ScalarArgument):
            element = _element(argument.type)
            return _struct(form="NUMBER", **shared, word=word, is_weak=argument.weak, **element)
        assert isinstance(argument, ArrayArgument)
        extents = (
            _braces((axis, *lengths))
            for (array, axis), lengths in overload.needed_extents.items()
            if array == name
        )
        return _struct(
            form="ARRAY",
            **shared,
            word=word,
            ndim=argument.ndim,
            extents=self.list("Extent", extents),
            is_written=name in overload.written,
            **_element(argument.element),
        )

    def items(
        self,
        overload: Overload,
        name: str,
        whole: TupleArgument | ObjectArgument,
        leaves: Iterator[Leaf],
    ) -> str:
        items = named_items(name, whole)
        return self.list("Argument", (self.argument(overload, *each, leaves) for each in items))

    def versions(self, overload: Overload, versions: Sequence[BuiltVersion]) -> str:
        return _struct(
            requirements=self.table(tuple(each.requirements() for each in versions)),
            code=self.list("Version", (self.version(overload, each) for each in versions)),
        )

    def version(self, overload: Overload, version: BuiltVersion) -> str:
        artifact = version.artifact
        return _struct(
            architecture=version.architecture.number,
            shared_bytes=artifact.shared_bytes,
            prints=bool(artifact.prints),
            messages=self.array("char", _string(_messages(overload.name, artifact))),
            **(self.cpu_code(artifact) if artifact.target == "cpu" else self.gpu_code(artifact)),
        )

    def cpu_code(self, artifact: Artifact) -> dict[str, str | int]:
        self.definitions.append(f'__attribute__((visibility("hidden"))) void {artifact.name}();')
        return {"cpu_kernel": self.table(pool.describe(artifact.name, artifact.code.properties))}

    def gpu_code(self, artifact: Artifact) -> dict[str, str | int]:
        self.definitions.append(f"static void *loaded_{artifact.name}[MOST_DEVICES];")
        captured = base64.b64decode(str(artifact.code.properties.get(CAPTURED, "")))
        return {
            "entry": _string(artifact.name),
            "text": _string(artifact.code.binary),
            "captured": self.array("char", _string(captured)),
            "captured_bytes": len(captured),
            "private_bytes": artifact.code.properties.get(PRIVATE_BYTES, 0),
            "reserved_shared": artifact.code.properties.get(RESERVED_SHARED, 0),
            "captured_index": captured_index(artifact.parameters),
            "parameters": self.table(artifact.parameters),
            "can_fail": artifact.can_fail,
            "loaded": f"loaded_{artifact.name}",
        }


def _element(element: Element) -> dict[str, str | int]:
    """The fields of an `Argument` that describe its element type."""
    name, kind = str(element), "NAMED"
    if isinstance(element, Record):
        name = str(element.dtype.descr)
    elif isinstance(element, Complex):
        kind = "COMPLEX"
    elif element is not BFLOAT16:
        kind = _KINDS[element.kind]
    sizes = {"itemsize": element.itemsize, "alignment": element.alignment}
    return {"type": _string(name), "kind": kind, **sizes}


def _messages(name: str, artifact: Artifact) -> str:
    """What `embedded` needs to read a mailbox and a print log."""
    return json.dumps(
        {
            "name": name,
            "position": Mailbox.BLOCK,
            "values": Mailbox.VALUES,
            "sites": list(map(_site, artifact.sites)),
            "prints": list(map(_parts, artifact.prints)),
        }
    )


def _site(site: Site) -> dict[str, object]:
    """What `embedded.raise_failure` needs of a place where a kernel can raise."""
    built_in = next(x for x in site.exception.__mro__ if getattr(builtins, x.__name__, None) is x)
    # The folder in which a package was built means nothing to its users.
    path, here = Path(site.span.filename), Path.cwd()
    filename = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return {
        "exception": built_in.__name__,
        "name": site.exception.__name__,
        "module": site.exception.__module__,
        "parts": _parts(site.message),
        "filename": filename,
        "line": site.span.line,
        "excerpt": site.span.excerpt().replace(site.span.filename, filename, 1),
    }


def _parts(message: Message) -> list[object]:
    return [
        part if isinstance(part, str) else (str(part.type), part.weak, part.conversion, part.spec)
        for part in message.parts
    ]


def _string(text: str | bytes) -> str:
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    return f'"{"".join(_ESCAPES[byte] for byte in data)}"'


def _braces(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _struct(**fields: str | int) -> str:
    return _braces(
        f".{name} = {int(value) if isinstance(value, bool) else value}"
        for name, value in fields.items()
    )
