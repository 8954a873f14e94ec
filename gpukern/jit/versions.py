"""The compiled versions of one kernel, and the policy that keeps their number small."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import field
from types import FunctionType

from gpukern import targets
from gpukern.artifact import Artifact
from gpukern.cache import store
from gpukern.cache.launches import Request
from gpukern.captures import MISSING, Capture, CellCapture, ContentsCapture, GlobalCapture
from gpukern.errors import Advice, PerformanceWarning, Triple, UnknownSizeError, warn
from gpukern.jit.arguments import constant_key
from gpukern.jit.bodies import Body
from gpukern.jit.devices import warn_of_shortfalls
from gpukern.locks import compiler_lock, compiling
from gpukern.runtime import profiling
from gpukern.runtime.device import Device, Program
from gpukern.signature import Options, Signature
from gpukern.structs import dataclass
from gpukern.types import FLOAT32

# A version's *generality* counts the earlier ones for the same signature and captured values.
_SPECULATIVE_VERSIONS = 2
"""Below this generality, a version assumes whatever of its launch makes the code faster."""
_GUARDED_VERSIONS = 4
"""Below this one, it may still assume small sizes and no overlap. At it, it assumes nothing."""
_ALIGNMENTS = 3
"""So many more versions may differ from another only in the alignment that they assume. The next
assumes none."""
_KEPT_VERSIONS = 8 * (_GUARDED_VERSIONS + 1)
"""For a signature: enough for eight sets of captured values at every generality."""
_BLOCK_SHAPES = 4
"""So many blocks get code of their own. Any others share code that takes any block."""
_RECOMPILES_BEFORE_WARNING = 4
_SIGNATURES = 256
_REMEMBERED_FRAMES = 8


@dataclass(frozen=True)
class Build:
    """An artifact, and the captured values for which it is right."""

    artifact: Artifact
    captures: tuple[Capture, ...]


@compiling()
def build(
    body: Body,
    signature: Signature,
    options: Options,
    target: str,
    arch: str,
    frame: Sequence[int] | None,
    *,
    guarded: bool = True,
    speculate: bool = True,
    align: bool = True,
    grid_known: bool = True,
    listings: bool = False,
    cache: bool = False,
) -> Build:
    """Finds a kernel's code in the disk cache, or else translates and compiles it.

    `frame` is an example launch, from which guards are drawn; with `None` there are no guards.
    Unless `guarded`, they only fix the extents that the kernel takes as constants. Without
    `speculate` they add only that sizes are small and arrays do not overlap. Without `align`
    they leave out the alignment that wide accesses need. `grid_known` is false if the example's
    grid was made up. `listings` keeps the IR, the LLVM and the assembly.
    """
    request = None
    if cache and not listings and target != targets.INTERPRETED and store.folder():
        choices = [str(getattr(options, each.name)) for each in dataclasses.fields(options)]
        # The surroundings are what the target takes from this machine, such as the CPU's model.
        settings = targets.surroundings(target, arch), choices, speculate, align, grid_known
        request = Request(body.key, signature, frame, guarded, settings)
        if found := request.load():
            return Build(*found)

    from gpukern.pipeline import compile_kernel

    targets.prepare(target, arch)
    if options.default_float is None and not has_float64(target, arch):
        options = dataclasses.replace(options, default_float=FLOAT32)
    translation = body.translate(signature, options, frame)
    artifact = compile_kernel(
        translation.function,
        signature,
        target,
        arch,
        frame if guarded else None,
        sizes=translation.sizes,
        speculate=speculate,
        align=align,
        grid_known=grid_known,
        listings=listings,
        cache=request is not None,
    )
    artifact = dataclasses.replace(artifact, advice=(*translation.advice, *artifact.advice))
    if request:
        # The entry is keyed by the globals that were read, and the captured arrays' contents.
        request.save(artifact, translation.reads, translation.copies)
    return Build(artifact, tuple(translation.captures))


@dataclass(eq=False)
class Version:
    """One compilation of a kernel for a signature, loaded on a device."""

    program: Program
    captures: tuple[Capture, ...]
    generality: int
    """With `frame`, the example launch, what it was compiled with."""
    frame: tuple[int, ...] = ()
    realignment: int = 0
    """Counts from one the versions that were made only because alignment differed."""
    launches: int = 0
    """Those that went through Python."""

    _accepted: set[tuple[int, ...]] = field(default_factory=set)

    def accepts(self, frame: Sequence[int]) -> bool:
        """Whether a frame passes the guards. Loops repeat a few frames, so those are remembered."""
        words = tuple(frame)
        if words not in self._accepted:
            if not self.program.artifact.accepts(words):
                return False
            if len(self._accepted) >= _REMEMBERED_FRAMES:
                self._accepted.clear()
            self._accepted.add(words)
        return True

    def is_current(self) -> bool:
        """Whether each global or cell that the kernel read still holds the very same object."""
        return all(capture.holds() for capture in self.captures)


@dataclass(eq=False)
class Versions:
    """Finds the code for a launch, or compiles it: once, however many threads ask."""

    function: FunctionType
    """Gives the kernel its name and its parameters."""
    body: Body
    options: Options
    cache: bool
    configurations: int = 1
    """Those of a tuned kernel, each of which may have its own block and its own signatures."""
    derived: dict[object, Versions] = field(default_factory=dict)
    """The kernels that have been made from this one for its derivatives."""
    _versions: dict[tuple[Device, Signature], list[Version]] = field(default_factory=dict)
    _blocks: dict[tuple[Device, object], list[Triple]] = field(default_factory=dict)
    _recompiles: dict[str, int] = field(default_factory=dict)
    _advised: set[object] = field(default_factory=set)
    _newest: Version | None = None

    def find(self, device: Device, signature: Signature, frame: Sequence[int]) -> Version:
        """A loaded version that takes a launch, which is compiled if there is none.

        Once these arguments have had `_BLOCK_SHAPES` blocks, a new block gets the version for any
        block, which is found in the same way under a signature whose block is `None`.
        """
        version = _first_fit(self._versions.get((device, signature), ()), frame)
        if version is None and signature.block and signature.forall is None:
            shapes = self._blocks.get((device, signature.arguments), ())
            if len(shapes) >= _BLOCK_SHAPES * self.configurations and signature.block not in shapes:
                with contextlib.suppress(UnknownSizeError):  # It needs its block as a constant.
                    general = self.find(device, dataclasses.replace(signature, block=None), frame)
                    # A driver may allow a larger block to code that is compiled for just that one.
                    if math.prod(signature.block) <= general.program.max_threads:
                        return general
        if version is None:
            with compiler_lock:
                version = self._find_or_compile(device, signature, frame)
        return version

    def listing(self) -> Artifact | None:
        """The newest version, compiled again to keep its IR, its LLVM and its assembly as text."""
        if (version := self._newest) is None:
            return None
        old = version.program.artifact
        with compiler_lock:
            made_with = version.frame, version.generality, version.realignment
            return self._build(old.signature, old.target, old.arch, *made_with, True).artifact

    def advise(self, advice: Sequence[Advice]) -> None:
        """Gives each of the compiler's warnings once."""
        for item in advice:
            if item not in self._advised:
                item.warn()
                self._advised.add(item)

    def _find_or_compile(
        self, device: Device, signature: Signature, frame: Sequence[int]
    ) -> Version:
        """Looks again, now that the lock is held, and else adds a version."""
        known = self._versions.get((device, signature), [])
        for version in known:
            version.captures = tuple(map(rebound, version.captures))
        if fit := _first_fit(known, frame):
            return fit
        current = [version for version in known if version.is_current()]
        generality, realignment = _next_version(current, frame)
        if known and not current:
            self._note_recompile(known[-1])
        with profiling.timed(profiling.COMPILATION, self.function.__name__, device):
            if twin := self._on_same_arch(device, signature, frame):
                built = Build(twin.program.artifact, twin.captures)
                frame, generality, realignment = twin.frame, twin.generality, twin.realignment
            else:
                made_with = frame, generality, realignment
                built = self._build(signature, device.target, device.arch, *made_with)
            self.advise(built.artifact.advice)
            warn_of_shortfalls(device)
            program = device.load(built.artifact)
            version = Version(program, built.captures, generality, tuple(frame), realignment)
        self._keep(device, signature, [*known, version])
        self._newest = version
        return version

    def _build(
        self,
        signature: Signature,
        target: str,
        arch: str,
        frame: Sequence[int],
        generality: int,
        realignment: int,
        listings: bool = False,
    ) -> Build:
        """Compiles a version. The more there have been (`generality`), the less it assumes."""
        return build(
            self.body,
            signature,
            self.options,
            target,
            arch,
            frame,
            guarded=generality < _GUARDED_VERSIONS,
            speculate=generality < _SPECULATIVE_VERSIONS,
            align=realignment <= _ALIGNMENTS,
            listings=listings,
            cache=self.cache,
        )

    def _on_same_arch(
        self, device: Device, signature: Signature, frame: Sequence[int]
    ) -> Version | None:
        """A version that takes this launch on another device of the same architecture."""
        for (other, known), versions in self._versions.items():
            is_alike = (other.target, other.arch) == (device.target, device.arch)
            if is_alike and known == signature and (fit := _first_fit(versions, frame)):
                return fit
        return None

    def _keep(self, device: Device, signature: Signature, versions: list[Version]) -> None:
        """Stores a signature's versions, and drops the oldest beyond the limits."""
        # The list is replaced whole, because other threads read it without the lock.
        self._versions[device, signature] = versions[-_KEPT_VERSIONS:]
        if signature.block and signature.forall is None:
            shapes = self._blocks.setdefault((device, signature.arguments), [])
            if signature.block not in shapes:
                shapes.append(signature.block)
        if len(self._versions) > _SIGNATURES * self.configurations:
            oldest_device, oldest = next(iter(self._versions))
            del self._versions[oldest_device, oldest]
            shapes = self._blocks.pop((oldest_device, oldest.arguments), [])
            if others := [shape for shape in shapes if oldest.forall or shape != oldest.block]:
                self._blocks[oldest_device, oldest.arguments] = others
            self._warn_once(
                f"{self.function.__name__} has been compiled for more than {_SIGNATURES} "
                "signatures. Each value of a gk.Const, and each new lambda, is another one"
            )

    def _note_recompile(self, stale: Version) -> None:
        """Counts a change of captured values, and warns of one that keeps changing."""
        bindings = (each for each in stale.captures if not isinstance(each, ContentsCapture))
        for name in {capture.name for capture in bindings if not capture.holds()}:
            self._recompiles[name] = count = self._recompiles.get(name, 0) + 1
            if count >= _RECOMPILES_BEFORE_WARNING:
                self._warn_once(
                    f"{self.function.__name__} keeps being recompiled because '{name}' changes. "
                    "What a kernel reads from outside is a constant; pass it as an argument instead"
                )

    def _warn_once(self, message: str) -> None:
        if message not in self._advised:
            self._advised.add(message)
            warn(message, PerformanceWarning)


def _first_fit(versions: Sequence[Version], frame: Sequence[int]) -> Version | None:
    """The first version whose captured values and guards hold for a launch."""
    for version in versions:
        if version.is_current() and version.accepts(frame):
            return version
    return None


def _next_version(refusing: Sequence[Version], frame: Sequence[int]) -> tuple[int, int]:
    """The generality and the realignment of a version for a launch that others have refused.

    Each of those makes it more general, unless it is for other constant extents, or unless one has
    refused only the launch's alignment.
    """
    rivals = [each for each in refusing if each.program.artifact.guards.allow_sizes(frame)]
    realigned = sum(each.realignment > 0 for each in rivals)
    for each in rivals if realigned <= _ALIGNMENTS else ():
        if each.program.artifact.accepts(frame, any_layout=True):
            return each.generality, realigned + 1
    return len(rivals) - realigned, 0


def rebound(capture: Capture) -> Capture:
    """Moves a capture, which compares by identity, to an equal object that took its place."""
    try:
        match capture:
            case GlobalCapture():
                present = capture.namespace.get(capture.name, MISSING)
            case CellCapture():
                present = capture.cell.cell_contents
            case _:
                return capture
        same = constant_key(present) == constant_key(capture.value)
    except (TypeError, ValueError):  # an array or a module; an empty cell
        return capture
    return dataclasses.replace(capture, value=present) if same else capture


@functools.cache
def has_float64(target: str, arch: str) -> bool:
    return target == targets.INTERPRETED or targets.codegen(target).traits(arch).has_float64
