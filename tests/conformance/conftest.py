"""Skips a test whose kernel was refused for a feature that its OpenCL device says it lacks."""

import pytest

import gpukern as gk

REFUSALS = {
    "no-atomic64": ("has no 64-bit atomics", "64-bit atomics"),
    "no-float64": ("float64, which the device does not have", "float64"),
}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception as error:
        if "target" in item.fixturenames and (feature := missing_feature(error)):
            pytest.skip(f"the device has no {feature}")
        raise


def missing_feature(error):
    flags = gk.device().arch.split(",")
    while error and not isinstance(error, gk.CompileError):
        error = error.__cause__ or error.__context__
    for flag, (refusal, feature) in REFUSALS.items():
        if error and flag in flags and refusal in error.message:
            return feature
    return None
