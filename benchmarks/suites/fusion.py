"""`gk.fuse` on `cpu`, against NumPy and the other compilers of array expressions, in float32."""

import functools
import importlib
import math
import os
import statistics
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks.expressions import EXPRESSIONS
from benchmarks.options import Options
from benchmarks.race import SETTLE_SECONDS
from benchmarks.report import Figures, Report
from benchmarks.worker import Worker

WORKLOADS = tuple(EXPRESSIONS)
PEERS = ("numpy", "numexpr", "jax", "torch")

_SIZES = {"2^22": 2**22, "10 x 2^22": 10 * 2**22}
_TURN_SECONDS = 0.1
_PATIENCE_SECONDS = 300


def run(options: Options, report: Report) -> None:
    peers = [peer for peer in ("gpukern", *PEERS) if options.wants(peer)]
    for label, size in ({"2^15": 2**15} if options.quick else _SIZES).items():
        times, firsts, memory = _measure(peers, size, options, report)
        report.table(f"Time on {label} elements, ms", times, unit=1e-3)
        title = f"The peer's time over gpukern's on {label} elements (above 1, gpukern is faster)"
        report.ratios(title, {peer: (peer, "gpukern") for peer in peers[1:]}, times)
        if covered := times.get("numexpr"):
            own = {name: seconds for name, seconds in times["gpukern"].items() if name in covered}
            pair = {"numexpr": covered, "gpukern": own}
            report.ratios(f"{title}, without reductions", {"numexpr": tuple(pair)}, pair)
        report.table(f"First call on {label} elements, with nothing cached, ms", firsts, unit=1e-3)
        pairs = {peer: (peer, "gpukern") for peer in ("jax", "torch")}
        report.ratios(f"That first call over gpukern's, on {label} elements", pairs, firsts)
        title = f"Peak memory beyond inputs and outputs on {label} elements, % of them"
        report.table(title, memory, unit=0.01)


def _measure(
    peers: list[str], size: int, options: Options, report: Report
) -> tuple[Figures, Figures, Figures]:
    """A peer's process lasts for one size, so only its first expression pays for starting it."""
    times: Figures = {peer: {} for peer in peers}
    firsts: Figures = {peer: {} for peer in peers}
    memory: Figures = defaultdict(dict)
    with ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        environment = {"GPUKERN_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/torch"}
        workers = {p: stack.enter_context(Worker(environment, _PATIENCE_SECONDS)) for p in peers}
        for name in options.only:
            samples: dict[str, list[float]] = {}
            for peer, worker in workers.items():
                if peer in report.skipped or (
                    peer == "numexpr" and EXPRESSIONS[name].has_reductions
                ):
                    continue
                with report.attempt(peer, name):
                    worker.hold(_Contender, peer, name, size)
                    firsts[peer][name] = worker.ask("first_call")
                    samples[peer] = []
            for _ in range(options.rounds(5)):
                for peer in list(samples):
                    time.sleep(SETTLE_SECONDS)
                    with report.attempt(peer, name):
                        earlier = samples.pop(peer)
                        samples[peer] = [*earlier, workers[peer].ask("turn")]
            for peer, seconds in samples.items():
                times[peer][name] = statistics.median(seconds)
                if peer in ("gpukern", "numpy"):  # the others allocate out of tracemalloc's sight
                    with report.attempt(peer, name):
                        memory[peer][name] = workers[peer].ask("extra_memory")
    return times, firsts, memory


class _Contender:
    """One expression in one library, on arrays of that library. Every call makes new results."""

    def __init__(self, peer: str, name: str, size: int) -> None:
        self._expression = EXPRESSIONS[name]
        self._arrays = self._expression.arguments(size)
        self._call = _PREPARE[peer](self._expression.function, self._arrays)

    def first_call(self) -> float:
        started = time.perf_counter()
        results = self._call()
        seconds = time.perf_counter() - started
        expected = self._expression.function(np, *self._arrays)
        for found, wanted in zip(_each(results), _each(expected), strict=True):
            if np.asarray(found).dtype != wanted.dtype:
                raise TypeError(f"the result is {found.dtype}, and NumPy's is {wanted.dtype}")
            np.testing.assert_allclose(np.asarray(found), wanted, rtol=1e-3, atol=1e-4)
        for _ in range(3):  # a repeated launch builds gpukern's native launcher
            self._call()
        return seconds

    def turn(self) -> float:
        best, deadline = math.inf, time.perf_counter() + _TURN_SECONDS
        while (started := time.perf_counter()) < deadline:
            self._call()
            best = min(best, time.perf_counter() - started)
        return best

    def extra_memory(self) -> float:
        """Results are held first, so that there is no freed one whose memory could be reused."""
        held = [self._call() for _ in range(2)]
        tracemalloc.start()
        held.append(self._call())
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        outputs = sum(array.nbytes for array in _each(held[-1]))
        return max(peak - outputs, 0) / (outputs + sum(array.nbytes for array in self._arrays))


def _each(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _numpy(function: Any, arrays: list[np.ndarray]) -> Callable[[], Any]:
    return functools.partial(function, np, *arrays)


def _gpukern(function: Any, arrays: list[np.ndarray]) -> Callable[[], Any]:
    import gpukern as gk

    return functools.partial(gk.fuse(functools.partial(function, np), target="cpu"), *arrays)


def _jax(function: Any, arrays: list[np.ndarray]) -> Callable[[], Any]:
    os.environ["JAX_PLATFORMS"] = "cpu"
    jax = importlib.import_module("jax")
    compiled = jax.jit(functools.partial(function, jax.numpy))
    resident = jax.block_until_ready([*map(jax.device_put, arrays)])
    return lambda: jax.block_until_ready(compiled(*resident))


def _torch(function: Any, arrays: list[np.ndarray]) -> Callable[[], Any]:
    torch = importlib.import_module("torch")
    tensors = [torch.from_numpy(array).clone() for array in arrays]
    return functools.partial(torch.compile(function), torch, *tensors)


def _numexpr(function: Any, arrays: list[np.ndarray]) -> Callable[[], Any]:
    """numexpr takes text, so the function is run on objects that write it."""
    numexpr = importlib.import_module("numexpr")
    operands: dict[str, Any] = {}

    class Text:
        def __init__(self, text: str) -> None:
            self.text = text

        def __getitem__(self, key: Any) -> "Text":
            return operand(operands[self.text][key])

        def __pow__(self, exponent: int) -> "Text":
            return Text(f"({self.text} ** {exponent})")

    def operand(value: Any) -> Text:
        if isinstance(value, Text):
            return value
        # A literal would be a float64, and so would everything that it touched.
        operands[name := f"v{len(operands)}"] = np.asarray(value, np.float32)
        return Text(name)

    def writer(form: str) -> Callable[..., Text]:
        return lambda *values: Text(form.format(*(operand(value).text for value in values)))

    for method, symbol in {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "gt": ">"}.items():
        setattr(Text, f"__{method}__", writer(f"({{0}} {symbol} {{1}})"))
        setattr(Text, f"__r{method}__", writer(f"({{1}} {symbol} {{0}})"))

    class Functions:
        def __getattr__(self, name: str) -> Callable[..., Text]:
            return writer("where({}, {}, {})" if name == "where" else f"{name}({{}})")

    texts = [each.text for each in _each(function(Functions(), *map(operand, arrays)))]
    return lambda: tuple(numexpr.evaluate(text, operands, {}) for text in texts)


_PREPARE = {
    "gpukern": _gpukern,
    "numpy": _numpy,
    "numexpr": _numexpr,
    "jax": _jax,
    "torch": _torch,
}
