"""Fuzzes one target at length. Kernels run in a subprocess, which may crash or hang."""

import argparse
import itertools
import multiprocessing
import os
import random
import time
import traceback
from collections import Counter

from tests.fuzz import array_programs, comparison, programs, streams
from tests.fuzz.gradients import comparison as gradient_comparison
from tests.fuzz.gradients import programs as gradient_programs
from tests.fuzz.statements import SIZES
from tests.fuzz.tiles import derivatives as tile_derivatives
from tests.fuzz.tiles import programs as tile_programs

PROGRAMS_PER_PROCESS = 500


def _serve(connection, check, device, standin):
    if standin:
        import tests.standin

        tests.standin.install(standin)
    while True:
        try:
            program = connection.recv()
        except EOFError:
            return
        try:
            connection.send(check(program, device))
        except comparison.Disagreement as error:
            connection.send(str(error))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            headline = f"{type(error).__name__} in {place}: {str(error).partition(chr(10))[0][:16]}"
            connection.send(f"{headline}\n{traceback.format_exc(limit=-4)}")


class Worker:
    def __init__(self, device, timeout, standin=None, check=comparison.check):
        self.arguments, self.timeout = (check, device, standin), timeout
        self.process = None

    def check(self, program):
        """The outcomes of the program's launches, or a text that describes a fault."""
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs, *self.arguments))
            self.process.start()
            theirs.close()
            self.served = 0
        try:
            self.connection.send(program)
            if not self.connection.poll(self.timeout):
                self.stop()
                return f"hang\nno answer in {self.timeout} seconds"
            result = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(5)
            return f"crash\nthe process ended with status {self.stop()}"
        self.served += 1
        if self.served == PROGRAMS_PER_PROCESS:
            self.stop()
        return result

    def stop(self):
        process, self.process = self.process, None
        if process is None:
            return None
        self.connection.close()
        process.join(1)
        process.kill()
        process.join()
        return process.exitcode


def kind_of(result):
    return result.partition("\n")[0] if isinstance(result, str) else None


def shrink(program, fault, check, seconds):
    """The smallest program found in that time with the same kind of fault, and its fault."""
    deadline, position, improved = time.monotonic() + seconds, 0, False
    while time.monotonic() < deadline:
        candidate = next(itertools.islice(program.simplifications(), position, None), None)
        if candidate is None:
            if not improved:
                break
            position, improved = 0, False
        elif kind_of(result := check(candidate)) == kind_of(fault):
            program, fault, improved = candidate, result, True
        else:
            position += 1
    return program, fault


def parse(arguments):
    parser = argparse.ArgumentParser(prog="ci/fuzz", description=__doc__)
    parser.add_argument("--target", default="cpu", help="a target, or a device such as spir:1")
    parser.add_argument("--standin", choices=("cuda", "hip"), help="emulate this GPU driver")
    parser.add_argument("--programs", type=int, default=1000, help="how many to generate")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--size", type=int, choices=SIZES, help="smaller kernels compile sooner")
    parser.add_argument(
        "--arrays", type=int, default=25, help="the percentage of programs that use small arrays"
    )
    parser.add_argument(
        "--streams", type=int, default=10, help="the percentage that stream through adjacent memory"
    )
    parser.add_argument(
        "--gradients", action="store_true", help="differentiate programs, against dual numbers"
    )
    parser.add_argument("--tiles", action="store_true", help="generate only programs with tiles")
    parser.add_argument(
        "--second", type=int, default=10, help="the percentage of those to differentiate twice"
    )
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--faults", type=int, default=10, help="stop after this many")
    parser.add_argument("--timeout", type=float, default=60, help="seconds that count as a hang")
    parser.add_argument("--shrink", type=float, default=60, help="seconds to shrink each fault")
    options = parser.parse_args(arguments)
    if options.size is None:
        usual = gradient_programs.SIZE if options.gradients else SIZES[-1]
        options.size = tile_programs.SIZE if options.tiles else usual
    return options


def generate(options, number):
    source = random.Random(f"{options.seed}/{number}")
    if options.tiles:
        return tile_programs.generate(source, options.size, smooth=options.gradients)
    if options.gradients:
        twice = number * options.second % 100 < options.second
        return gradient_programs.generate(source, options.size, twice)
    if (number + 1) * options.streams % 100 < options.streams:
        return streams.generate(source)
    if number * options.arrays % 100 < options.arrays:
        return array_programs.generate(source, options.size)
    return programs.generate(source, options.target != "sanitizer", options.size)


def main(arguments=None):
    options = parse(arguments)
    os.environ["GPUKERN_FALLBACK"] = "error"
    os.environ.pop("GPUKERN_TARGET", None)
    differentiator = tile_derivatives if options.tiles else gradient_comparison
    judge = differentiator if options.gradients else comparison
    worker = Worker(options.target, options.timeout, options.standin, judge.check)
    agreed, outcomes, refused, faults, start = set(), Counter(), 0, 0, time.monotonic()

    def summarise():
        print(
            f"# {options.target}, seed {options.seed}: {len(agreed)} distinct programs agreed, "
            f"{faults} did not and {refused} were refused, in {time.monotonic() - start:.0f} s; "
            f"outcomes: {dict(outcomes)}",
            flush=True,
        )

    try:
        for number in range(options.first, options.first + options.programs):
            if faults >= options.faults or time.monotonic() - start > 60 * options.minutes:
                break
            program = generate(options, number)
            result = worker.check(program)
            if isinstance(result, str):
                faults += 1
                program, result = shrink(program, result, worker.check, options.shrink)
                print(f"# Program {number}:", result.strip().replace("\n", "\n# "))
                print(judge.reproduction(program, options.target, options.standin), flush=True)
            else:
                outcomes += result
                if any(key in comparison.REFUSALS or key.startswith("refused") for key in result):
                    refused += 1
                elif result["agreed"] or result["raised"]:
                    agreed.add(hash(program.source))
            if number % 250 == 249:
                summarise()
    finally:
        worker.stop()
        summarise()
    return 1 if faults else 0
