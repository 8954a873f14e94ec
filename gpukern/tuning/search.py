"""Finds the fastest configuration for one launch, timing those that the disk cache lacks."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gpukern import targets
from gpukern.errors import KernelError, LimitError, warn
from gpukern.jit.devices import label
from gpukern.jit.launch import choose_queue
from gpukern.jit.versions import Versions
from gpukern.runtime import recording
from gpukern.runtime.device import BlockLimitError, Device, Queue, recorder
from gpukern.tuning.outcomes import Outcome, Outcomes
from gpukern.tuning.report import Trial, Tuning
from gpukern.tuning.timing import least_times
from gpukern.tuning.trials import Bench, Candidate, MisfitError, wait_for


class UntimedError(Exception):
    """No trial can run now, for the reason given. The `stand_in` does fit."""

    def __init__(self, reason: str, stand_in: Candidate) -> None:
        super().__init__(reason)
        self.stand_in = stand_in


class Search:
    def __init__(
        self,
        versions: Versions,
        device: Device,
        sizes: tuple[int, ...],
        candidates: Sequence[Candidate],
    ) -> None:
        self._versions, self._device, self._candidates = versions, device, candidates
        self._call = candidates[0].call
        self._disk = Outcomes(versions, device, sizes)
        self._outcomes: dict[Candidate, Outcome] = {}
        self._cached: set[Candidate] = set()

    def run(self, stream: object) -> tuple[Candidate, Tuning]:
        queue = choose_queue(self._call, self._device, stream)
        for each in self._candidates:
            self._recall(each)
        new = [each for each in self._candidates if each not in self._outcomes and self._fits(each)]
        # Of those that were timed before, only the one that may be launched is compiled.
        known = next(filter(self._fits, self._ranking()), None)
        if new:
            self._time(known, new, queue)
        if not (ranking := self._ranking()):
            reasons = (
                f"  {x.configuration}: {self._outcomes[x].problem}" for x in self._candidates
            )
            problem = f"no configuration of {self._call.kernel} fits {label(self._device)}:"
            raise LimitError("\n".join([problem, *reasons]))
        self._warn_of_differences(ranking)
        return ranking[0], self._report(ranking[0])

    def _recall(self, candidate: Candidate) -> None:
        try:
            candidate.check_geometry(self._device)
        except MisfitError as error:
            self._outcomes[candidate] = Outcome(problem=str(error))
            return
        if outcome := self._disk.load(candidate):
            self._outcomes[candidate] = outcome
            self._cached.add(candidate)

    def _fits(self, candidate: Candidate) -> bool:
        try:
            candidate.compile(self._versions, self._device, candidate.call.views)
        except MisfitError as error:
            self._outcomes[candidate] = Outcome(problem=str(error))
        except LimitError as error:
            self._keep(candidate, Outcome(problem=error.message))
        else:
            return True
        self._cached.discard(candidate)
        return False

    def _keep(self, candidate: Candidate, outcome: Outcome) -> None:
        self._outcomes[candidate] = outcome
        self._disk.save(candidate, outcome)

    def _ranking(self) -> list[Candidate]:
        times = {each: x.seconds for each, x in self._outcomes.items() if x.seconds is not None}
        return sorted(times, key=times.__getitem__)

    def _time(self, known: Candidate | None, new: list[Candidate], queue: Queue) -> None:
        candidates = [known, *new] if known else new
        if reason := self._obstacle(queue):
            raise UntimedError(reason, candidates[0])
        wait_for(self._call, self._device, queue)
        is_captured = recording.capturing() is not None
        token = recorder.set(None)
        try:
            self._run_trials(Bench(self._versions, self._device, candidates), candidates, new)
        except MemoryError:
            reason = "there is no memory for copies of the arrays that it writes"
            raise UntimedError(reason, candidates[0]) from None
        except KernelError:
            if not is_captured:
                raise
            # Its arrays may be filled between the capture and a replay.
            reason = "it fails on the values that its arrays have during the capture"
            raise UntimedError(reason, candidates[0]) from None
        finally:
            recorder.reset(token)

    def _obstacle(self, queue: Queue) -> str | None:
        if queue.is_capturing() or self._device.default_queue().is_capturing():
            return "its stream is being captured"
        active = recording.active()
        if active and not all(map(active.has_values, self._call.views)):
            return "its arrays get their values from work that is only being recorded"
        if active and active.defers and not self._versions.options.checks:
            return "it has checks=False, and its arrays may not have been filled yet"
        return None

    def _run_trials(self, bench: Bench, candidates: list[Candidate], new: list[Candidate]) -> None:
        """The first run of each is compared with that of the first, and warms it up."""
        first_runs: dict[Candidate, Outcome] = {}
        reference = None
        for each in candidates:
            try:
                outcome = Outcome(bench.run(each))
            except BlockLimitError as error:
                self._outcomes[each] = Outcome(problem=str(error))
                continue
            if reference is None:
                reference = str(each.configuration), bench.results()
            elif difference := bench.difference(reference[1], bench.results()):
                outcome = outcome._replace(rival=reference[0], difference=difference)
            if each in new:
                first_runs[each] = outcome
        # The sanitizer has checked each by now, and its speed is of no interest.
        if first_runs and self._device.target != targets.INTERPRETED:
            times = least_times([functools.partial(bench.run, each) for each in first_runs])
            for each, seconds in zip(first_runs, times, strict=True):
                first_runs[each] = first_runs[each]._replace(seconds=seconds)
        for each, outcome in first_runs.items():
            self._keep(each, outcome)

    def _warn_of_differences(self, ranking: list[Candidate]) -> None:
        present = {str(each.configuration) for each in ranking}
        found = [
            f"  ({outcome.rival}) and ({each.configuration}): {outcome.difference}"
            for each in self._candidates
            if (outcome := self._outcomes[each]).rival in present
        ]
        if found:
            problem = f"the configurations of {self._call.kernel} disagree by more than rounding:"
            remedy = (
                f"It is launched with {ranking[0].configuration}, the fastest. Check that the grid "
                "covers the same work with each, and that the kernel has no race."
            )
            warn("\n".join([problem, *found, remedy]), UserWarning)

    def _report(self, best: Candidate) -> Tuning:
        trials = (
            Trial(dict(each.configuration.values), *self._outcomes[each][:2], each in self._cached)
            for each in self._candidates
        )
        arrays = zip(self._call.view_names, self._call.views, strict=True)
        arguments = ", ".join(f"{name}: {view.dtype}{list(view.shape)}" for name, view in arrays)
        values = dict(best.configuration.values)
        return Tuning(self._device, f"{self._call.kernel}({arguments})", values, tuple(trials))
