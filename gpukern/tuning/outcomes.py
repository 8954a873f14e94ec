"""What is known of one configuration, and its place in the disk cache.

An entry is keyed as the kernel's code is, so it lapses when a helper or a captured value changes.
"""

from __future__ import annotations

import contextlib
import dataclasses
from typing import NamedTuple

from gpukern import config, targets
from gpukern.cache import store
from gpukern.cache.launches import Request
from gpukern.errors import CompileError
from gpukern.jit.versions import Versions
from gpukern.runtime.device import Device
from gpukern.tuning.trials import Candidate


class Outcome(NamedTuple):
    seconds: float | None = None
    problem: str | None = None
    """Why it does not fit."""
    rival: str | None = None
    """The configuration whose results differed from this one's, as `difference` says."""
    difference: str | None = None


class Outcomes:
    """The entries of one kernel for a device and a class of sizes."""

    def __init__(self, versions: Versions, device: Device, sizes: tuple[int, ...]) -> None:
        self._versions = versions
        self._settings: object = None
        if versions.cache and device.target != targets.INTERPRETED and store.folder():
            options = versions.options
            choices = [str(getattr(options, each.name)) for each in dataclasses.fields(options)]
            place = device.target, device.name, targets.surroundings(device.target, device.arch)
            self._settings = "times", place, config.thread_count(), choices, sizes

    def load(self, candidate: Candidate) -> Outcome | None:
        if self._settings is None:
            return None
        found = self._request(candidate).find(lambda fields, _: Outcome(*fields))
        return found and found[0]

    def save(self, candidate: Candidate, outcome: Outcome) -> None:
        if self._settings is None:
            return
        versions, (frame, _) = self._versions, candidate.frame(candidate.call.views)
        with contextlib.suppress(CompileError):  # The front end finds that again as quickly.
            translation = versions.body.translate(candidate.signature, versions.options, frame)
            self._request(candidate).keep(lambda _: outcome, translation.reads, translation.copies)

    def _request(self, candidate: Candidate) -> Request:
        return Request(self._versions.body.key, candidate.signature, None, False, self._settings)
