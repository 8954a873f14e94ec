"""Runs one suite of benchmarks, and prints its results as Markdown tables."""

import argparse
import importlib
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import workloads
from benchmarks.options import Options
from benchmarks.report import Report, describe_machine, installed_versions

SUITES = (
    "cpu",
    "spir",
    "latency",
    "aot",
    "sass",
    "gcn",
    "gpu",
    "bandwidth",
    "sanitizer",
    "scaling",
    "memory",
    "ufunc",
    "fusion",
    "simulation",
    "scatter",
    "arrays",
    "gradients",
    "tiles",
    "jax",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--only", metavar="A,B", help=f"among {', '.join(workloads.NAMES)}")
    parser.add_argument("--peers", metavar="A,B", help="measure gpukern and these peers alone")
    parser.add_argument("--json", metavar="FILE", type=Path, help="also write the results here")
    parser.add_argument("--quick", action="store_true", help="small sizes: a test, not a timing")
    parser.add_argument("--fastmath", action="store_true", help="for every peer, in cpu and spir")
    parser.add_argument("--size", choices=("usual", "odd", "tenfold"), help="in cpu and spir")
    arguments = parser.parse_args()
    suite = importlib.import_module(f"benchmarks.suites.{arguments.suite}")

    def choose(option: str, known: Sequence[str]) -> tuple[str, ...]:
        text = getattr(arguments, option)
        names = tuple(known if text is None else filter(None, text.split(",")))
        if unknown := [name for name in names if name not in known]:
            parser.error(f"--{option}: {unknown[0]!r} is not among: {', '.join(known) or 'none'}")
        return names

    for option in ("fastmath", "size"):
        if getattr(arguments, option) and arguments.suite not in ("cpu", "spir"):
            parser.error(f"--{option} applies to the cpu and spir suites")
    if arguments.quick and arguments.size:
        parser.error("--quick has sizes of its own: leave out --size")
    only, peers = choose("only", suite.WORKLOADS), choose("peers", suite.PEERS)
    options = Options(only, peers, arguments.quick, arguments.fastmath, arguments.size or "usual")

    report = Report(describe_machine(), installed_versions(), arguments.json)
    print(f"Machine: {report.machine}. Fast-math: {'on' if options.fastmath else 'off'} for all.\n")
    if arguments.size:
        report.note("Sizes", arguments.size)
    if options.quick:
        print("Quick run: these figures are no measurement.\n")
    with tempfile.TemporaryDirectory() as cache:
        # A figure must come from the target that heads its column, and from today's compiler.
        os.environ.pop("GPUKERN_TARGET", None)
        os.environ.update(GPUKERN_FALLBACK="error", GPUKERN_CACHE_DIR=cache)
        os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
        try:
            suite.run(options, report)
        finally:
            report.print_problems()
            report.save()
    return 1 if report.failed or not report.tables else 0


if __name__ == "__main__":
    sys.exit(main())
