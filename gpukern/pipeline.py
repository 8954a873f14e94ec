"""The compiler from kernel IR to an artifact: every pass, in order."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

from gpukern import targets
from gpukern.analysis.alignment import Alignment
from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import has_tiles, op_names, shared_bytes, spin_loops, written_origins
from gpukern.analysis.launch import Launch, describe_launch, equal_strides
from gpukern.analysis.ranges import analyse_ranges
from gpukern.analysis.remarks import find_remarks
from gpukern.analysis.uniformity import has_warps_in_rows
from gpukern.artifact import Artifact, Code, Guards, Inequality, Slot, is_disjoint, is_small
from gpukern.cache.code import cached_code
from gpukern.errors import Advice, CompileError, Triple
from gpukern.frontend import translate_library
from gpukern.ir import (
    WARP_SIZE,
    Effect,
    Function,
    Kernel,
    Parameter,
    Value,
    format_function,
    walk_ops,
)
from gpukern.ir.nodes import parameters_of
from gpukern.ir.ops import APPROXIMABLE, ATOMICS, COLLECTIVES, EFFECTS, REDUCTIONS
from gpukern.passes import lint
from gpukern.passes.approximation import approximate
from gpukern.passes.assemble import assemble, entry_name, read_only_pointers
from gpukern.passes.atomics import expand_atomics
from gpukern.passes.bounds import apply_ranges
from gpukern.passes.coarsening import coarsen, elements_per_thread, is_worthwhile, sink_stores
from gpukern.passes.combining import combine_atomics
from gpukern.passes.converge import Convergence, converge
from gpukern.passes.counters import add_counters
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.decompose import decompose, unfuse_polynomials
from gpukern.passes.deferral import defer_checks
from gpukern.passes.flatten import flatten
from gpukern.passes.global_ids import expand_global_ids, recognise_global_ids
from gpukern.passes.indices import expand_indices
from gpukern.passes.inline import inline
from gpukern.passes.merging import merge_accesses, unroll_adjacent
from gpukern.passes.narrow import narrow
from gpukern.passes.polling import poll_mailbox
from gpukern.passes.positions import check_forall, resolve_positions
from gpukern.passes.printing import log_prints, messages_of
from gpukern.passes.promote import keep_in_registers
from gpukern.passes.runner import run_pass
from gpukern.passes.shuffles import normalise_shuffles
from gpukern.passes.simplify import simplify
from gpukern.passes.temporaries import has_temporaries, place_temporaries
from gpukern.signature import HEADER_WORDS, ArrayArgument, ConstArgument, Signature, SizeGuard
from gpukern.structs import dataclass
from gpukern.targets.base import Codegen, Traits, Warps
from gpukern.types import INT64, Array, Pointer, Scalar


@dataclass(frozen=True)
class _Machine:
    """What the code is for. Library functions are compiled once for each."""

    target: str
    arch: str
    block: Triple | None
    warps: Warps

    @functools.cached_property
    def traits(self) -> Traits:
        return targets.codegen(self.target).traits(self.arch)

    def has(self, name: str, type: Scalar) -> bool:
        if name == "fma":
            return type not in self.traits.unfused
        if EFFECTS[name] is Effect.WARP and name in REDUCTIONS:
            return self.warps is Warps.MASKED
        if EFFECTS[name] is Effect.WARP:
            return self.warps is not Warps.EMULATED
        return self.traits.supports(name, type)

    def find(self, name: str, types: tuple[Scalar, ...]) -> Function:
        """Only the collectives depend on the size of a block."""
        machine = self if name in COLLECTIVES else dataclasses.replace(self, block=None)
        return _find_library_function(machine, name, types)

    def prepare(self, function: Function) -> Function:
        return _compile_library_function(dataclasses.replace(self, block=None), function)


def compile_kernel(
    function: Function,
    signature: Signature,
    target: str,
    arch: str,
    frame: Sequence[int] | None,
    *,
    sizes: tuple[SizeGuard, ...] = (),
    grid_known: bool = True,
    speculate: bool = True,
    align: bool = True,
    listings: bool = False,
    cache: bool = False,
) -> Artifact:
    """Compiles for launches like the one in `frame`, or for all if that is `None`.

    The artifact's guards say what was assumed: small sizes and arrays that do not overlap, where
    the example has them; and, with `speculate`, whatever else about it proves a check away.
    With `align` too, a GPU's code rests on the example's alignment where that widens an access.
    They include the `sizes` that the translation has assumed.
    """
    try:
        inlined = run_pass(inline, function, target != targets.INTERPRETED)
        if has_temporaries(inlined):
            function = inlined = run_pass(place_temporaries, inlined, target != targets.INTERPRETED)
        if has_tiles(inlined):
            from gpukern.tiles.agreement import require_agreement

            require_agreement(inlined, signature)
        if signature.forall is not None:
            for op in walk_ops(inlined.body):
                check_forall(op, signature.forall)
        written = _written_words(inlined, signature)
        artifact = Artifact(
            target,
            arch,
            entry_name(function),
            signature,
            Code(b""),
            guards=Guards(sizes=sizes),
            written=written,
            cache=cache,
        )
        if target == targets.INTERPRETED:
            text = format_function(function) if listings else ""
            shared = shared_bytes(inlined)
            return dataclasses.replace(artifact, function=function, shared_bytes=shared, ir=text)
        small = frame is not None and is_small(signature, frame)
        disjoint = frame is not None and is_disjoint(signature, written, frame)
        fixed = {word for word, least, most in sizes if least == most}
        launch = describe_launch(signature, frame, small, grid_known, speculate, fixed)
        return _compile(inlined, artifact, launch, disjoint, align and speculate, listings)
    except RecursionError:
        message = "this kernel's branches and loops are nested too deeply to compile"
        hint = "Replace a long chain of elifs or early exits with a loop over a table."
        raise CompileError(message, function.span, hint) from None


def _compile(
    function: Function,
    artifact: Artifact,
    launch: Launch,
    disjoint: bool,
    align: bool,
    listings: bool,
    scratch_bytes: int = 0,
) -> Artifact:
    given, signature, codegen = function, artifact.signature, targets.codegen(artifact.target)
    traits = codegen.traits(artifact.arch)
    advice: list[Advice] = []

    # Arrays and positions become plain integers first, so that one analysis sees all of them.
    sizes = artifact.guards.sizes
    exact = tuple((word, least) for word, least, most in sizes if least == most)
    alignment = Alignment(launch.example) if align and traits.is_gpu and launch.example else None
    equal = equal_strides(signature, launch) if alignment else ()
    specialised = dataclasses.replace(
        signature, fixed=signature.fixed + exact, repeated=signature.repeated + equal
    )
    most_shared = traits.max_shared_bytes
    if uses_tiles := has_tiles(function):
        from gpukern.tiles.lowering import Context, lower_tiles

        context = Context(artifact.arch, specialised, launch, disjoint, alignment, scratch_bytes)
        function = lower_tiles(function, targets.tile_lowering(artifact.target), context)
        most_shared = traits.max_shared_bytes_with_tiles
    function = keep_in_registers(run_pass(flatten, function, specialised, launch, disjoint))
    if alignment or not traits.is_gpu:
        function = run_pass(unroll_adjacent, function)
    flat = function
    function = run_pass(resolve_positions, flat, signature.block, signature.forall)
    if prints := messages_of(function):
        function = run_pass(log_prints, function)
    function, inequalities = _optimise(function, launch, disjoint)
    remarks = find_remarks(function, signature.block) if listings else ()
    if alignment and (found := _coarsened(flat, function, artifact, launch, disjoint, alignment)):
        function, inequalities, artifact = found
    if artifact.target == "cpu":
        function = run_pass(sink_stores, function, True)

    if not traits.has_float64:
        lint.refuse_float64(function)
    elif traits.is_gpu:
        advice += lint.stray_float64(function, signature)
    spins = any(spin_loops(function))
    if spins and not traits.spinning_progresses:
        advice += lint.lock_step_spins(function)

    if traits.is_gpu:
        function = run_pass(defer_checks, function)
    # Only the checks that range analysis has left can strand a waiting thread.
    if op_names(function) & {"check", "index"}:
        function = run_pass(poll_mailbox, function)
    warps = Warps.EMULATED if spins and traits.warps is Warps.MASKED else traits.warps
    if traits.warps_need_rows and not has_warps_in_rows(signature.block):
        warps = Warps.EMULATED
    machine = _Machine(artifact.target, artifact.arch, signature.block, warps)
    read_only = read_only_pointers(function)
    if traits.is_gpu and not op_names(function).isdisjoint(APPROXIMABLE):
        function = run_pass(approximate, function)
    if warps is Warps.CONVERGENT and not spins:
        function = run_pass(combine_atomics, function, signature.block)
    legal = _legalise(function, machine, read_only if disjoint else frozenset())
    if uses_tiles and not scratch_bytes:
        before, after = shared_bytes(function), shared_bytes(legal)
        if before <= most_shared < after:  # Tiles have taken room that the collectives need.
            return _compile(given, artifact, launch, disjoint, align, listings, after - before)
    function = legal
    if alignment:
        function = run_pass(merge_accesses, function, alignment, disjoint)
    multiples = tuple(sorted(alignment.answers)) if alignment else ()
    unused = tuple(sorted(alignment.unused_axes)) if alignment else ()

    lint.refuse_excess_shared(function, most_shared)
    kernel = assemble(function, signature.block, read_only, disjoint, spins)
    kernel = dataclasses.replace(kernel, confined=_confined_pointers(function, signature))
    generate = functools.partial(_generate, kernel, codegen, artifact.arch, listings)
    if artifact.cache and not listings:
        code = cached_code(kernel, targets.surroundings(artifact.target, artifact.arch), generate)
    else:
        code = generate()
    return dataclasses.replace(
        artifact,
        code=code,
        slots=tuple(
            Slot(each.word, each.type)
            for each in kernel.parameters
            if isinstance(each.type, Scalar | Pointer)
        ),
        guards=Guards(launch.small, disjoint, inequalities, sizes, multiples, equal, unused),
        shared_bytes=shared_bytes(function),
        sites=kernel.sites,
        prints=prints,
        advice=tuple(advice),
        remarks=remarks,
        ir=format_function(expand_indices(kernel.function)) if listings else "",
    )


def _generate(kernel: Kernel, codegen: Codegen, arch: str, listings: bool) -> Code:
    for step in codegen.passes(arch):
        kernel = run_pass(step, kernel)
    return codegen.generate(kernel, arch, listings)


def _optimise(
    function: Function, launch: Launch, disjoint: bool = False
) -> tuple[Function, tuple[Inequality, ...]]:
    """The passes that are the same for every target, and what they assumed of the launch."""
    function = run_pass(remove_dead_code, run_pass(simplify, function, disjoint))
    ranges = analyse_ranges(function, launch)
    function = run_pass(apply_ranges, function, ranges)
    # A value that only a dropped check needed in full must not keep its sources wide.
    function = run_pass(remove_dead_code, function)
    function = run_pass(narrow, function, ranges.fits)
    # These two read what narrowing has proved: that an addition cannot wrap.
    function = run_pass(recognise_global_ids, function, launch.block)
    function = run_pass(add_counters, function)
    assumed = (
        tuple((factor, words) for words, factor in each.items()) for each in ranges.assumptions
    )
    return function, tuple(assumed)


def _coarsened(
    flat: Function,
    plain: Function,
    artifact: Artifact,
    launch: Launch,
    disjoint: bool,
    alignment: Alignment,
) -> tuple[Function, tuple[Inequality, ...], Artifact] | None:
    """A `forall` with several elements a thread, if that widens the accesses of the `plain` one.

    It is optimised again from `flat`, as if its blocks had a thread for each element.
    """
    signature = artifact.signature
    width, height, _ = signature.block or (0, 0, 0)
    if not signature.forall or width < WARP_SIZE or (elements := elements_per_thread(plain)) == 1:
        return None
    artifact = dataclasses.replace(artifact, elements=elements)
    frame = artifact.own_frame(list(launch.example.values()))
    if launch.small and not is_small(signature, frame, elements):
        return None
    tile = width * elements, height, 1
    launch = dataclasses.replace(launch, block=tile, example=dict(enumerate(frame)))
    function = run_pass(resolve_positions, flat, tile, signature.forall)
    function, inequalities = _optimise(function, launch, disjoint)
    function = run_pass(sink_stores, run_pass(expand_global_ids, function))
    if elements_per_thread(function) != elements:
        return None
    word = HEADER_WORDS + signature.forall - 1
    read = {each.word: each for each in parameters_of(function)}
    extent = read.get(word) or Parameter(INT64, "extent", word)
    function = run_pass(coarsen, run_pass(expand_indices, function), elements, width, extent)
    function = run_pass(remove_dead_code, function)
    trial = Alignment(launch.example)
    if is_worthwhile(plain, run_pass(merge_accesses, function, trial, disjoint), elements):
        return function, inequalities, artifact
    alignment.answers.update(answer for answer in trial.answers if not answer.holds)
    return None


def _legalise(function: Function, machine: _Machine, unchanging: frozenset[Value]) -> Function:
    """The passes that leave only what the target has."""
    traits, names = machine.traits, op_names(function)
    is_convergent = machine.warps is Warps.CONVERGENT
    if not names.isdisjoint(COLLECTIVES):
        function = run_pass(normalise_shuffles, function, machine.block, is_convergent)
        if not traits.threads_may_end:  # so that convergence sees every check
            function = run_pass(expand_indices, function)
        scope = {Warps.EMULATED: Effect.BLOCK, Warps.CONVERGENT: Effect.WARP}.get(machine.warps)
        needs = Convergence(machine.block, scope, traits.threads_may_end, unchanging)
        function = run_pass(remove_dead_code, run_pass(converge, function, needs))
    if not names.isdisjoint(ATOMICS):
        function = run_pass(expand_atomics, function, traits.supports)
    # Last, as library code counts on convergence and has been through every pass already.
    return run_pass(decompose, function, machine, traits.has_calls, is_convergent)


@functools.lru_cache(maxsize=512)
def _find_library_function(machine: _Machine, name: str, types: tuple[Scalar, ...]) -> Function:
    from gpukern.library import MATH, collectives, halves

    constants: list[object] = []
    if name in COLLECTIVES:
        threads = math.prod(machine.block) if machine.block else None
        source, constants = collectives.choose(name, threads, machine.warps is Warps.EMULATED)
    else:
        source = MATH[name] if name in MATH else getattr(halves, name)
    function = translate_library(source, (*types, *(ConstArgument(x, x) for x in constants)))
    return _compile_library_function(machine, function)


@functools.lru_cache(maxsize=512)
def _compile_library_function(machine: _Machine, function: Function) -> Function:
    launch = Launch(machine.block)
    function = keep_in_registers(run_pass(flatten, run_pass(inline, function), None, launch))
    function = run_pass(resolve_positions, function, machine.block, None)
    function, _ = _optimise(function, launch)
    if unfused := machine.traits.unfused:
        function = run_pass(unfuse_polynomials, function, unfused)
    return _legalise(function, machine, frozenset())


def _confined_pointers(function: Function, signature: Signature) -> frozenset[Value]:
    leaves = [leaf for leaf in signature.leaves() if isinstance(leaf.argument, ArrayArgument)]
    words = {leaves[number].word for number in function.confined}
    return frozenset(each for each in parameters_of(function) if each.word in words)


def _written_words(function: Function, signature: Signature) -> frozenset[int]:
    arrays = [each for each in function.parameters if isinstance(each.type, Array)]
    leaves = [leaf for leaf in signature.leaves() if isinstance(leaf.argument, ArrayArgument)]
    written = written_origins(function, Dependences(function))
    return frozenset(
        leaf.word for leaf, array in zip(leaves, arrays, strict=True) if array in written
    )
