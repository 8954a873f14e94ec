"""Print a table of the maths functions' largest errors, in ulp, on one device.

Run it from the repository's root: `python -m benchmarks.accuracy --target cpu`.
"""

import argparse

import numpy as np

import gpukern as gk
from tests.conformance.maths_cases import CASES, Case, evaluate, reference


def largest_error(case: Case, dtype: type, samples: int) -> float:
    (results,) = evaluate([case], dtype, samples)
    return reference(case, dtype, samples).errors(results).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu", help="a target, or target:index")
    parser.add_argument("--samples", type=int, default=10_000, help="points in each range")
    options = parser.parse_args()

    within_bounds = True
    with gk.device(options.target) as device:
        print(f"{device.name}, {options.samples} samples a range\n")
        print("| Function | Bound | float32 | float64 |\n|---|---|---|---|")
        for case in CASES:
            single, double = (
                largest_error(case, dtype, options.samples) for dtype in (np.float32, np.float64)
            )
            print(f"| `{case.name}` | {case.bound} | {single:.1f} | {double:.1f} |", flush=True)
            within_bounds &= max(single, double) <= case.bound
    raise SystemExit(0 if within_bounds else "some errors exceed their bounds")


if __name__ == "__main__":
    main()
