"""The environment of a test run, and the `target` fixture that repeats a test on each device."""

import functools
import gc
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from unittest import mock

import pytest

from tests import summary
from tests.needs import missing

DEFAULT_TARGETS = ("cpu", "sanitizer", "spir-intel", "spir-pocl", "ptx", "amdgpu")
# A driver that takes only OpenCL C. Debian's PoCL is one, but cannot share a process with PoCL 7.
TARGETS = (*DEFAULT_TARGETS, "spir-source", "spir-rusticl")
STANDINS = {"cuda": "ptx", "hip": "amdgpu"}
RUNTIMES = {
    "spir-intel": "Intel's OpenCL runtime (the spir-cpu extra)",
    "spir-pocl": "PoCL 7 (conda-forge's pocl-cpu, with OCL_ICD_VENDORS naming its vendors folder)",
    "spir-source": "an OpenCL driver without SPIR-V (Debian's pocl-opencl-icd)",
    "spir-rusticl": "Mesa's rusticl (ci/platforms rusticl)",
}
# These files test the front end, the library or the host, above all targets. With --take-turns,
# each test of theirs runs on cpu and the sanitizer, but on one OpenCL driver and one stand-in.
TAKING_TURNS = {
    "conformance": """
        array_aliases block_operations captures classes complex dataclasses functions fusion
        linear_algebra long_kernels long_views methods outside products random recurrences relaunch
        small_arrays static_loops tuples views
    """,
    "arrays": "order views",
    "fusion": "aliases special_values",
    "integration": "examples",
    "ufunc": "small_arrays",
}


def pytest_addoption(parser):
    group = parser.getgroup("gpukern")
    group.addoption("--targets", help=f"comma-separated devices to test, of {', '.join(TARGETS)}")
    group.addoption("--standin", choices=STANDINS, help="run CuPy on a stand-in for this driver")
    group.addoption(
        "--sample", type=int, default=1, metavar="N", help="run about one conformance test in N"
    )
    group.addoption(
        "--take-turns",
        action="store_true",
        help="run each test that is above the targets on one OpenCL driver, and on one stand-in",
    )
    group.addoption("--outcomes", metavar="FILE", help="add to a file for tests/summary.py")


def pytest_configure(config):
    unknown = set(chosen_targets(config)) - set(TARGETS)
    if unknown:
        raise pytest.UsageError(f"--targets: {sorted(unknown)} not among {', '.join(TARGETS)}")

    cache = tempfile.mkdtemp(prefix="gpukern-test-cache-")
    config.add_cleanup(functools.partial(shutil.rmtree, cache, ignore_errors=True))
    os.environ["GPUKERN_CACHE_DIR"] = cache
    os.environ["GPUKERN_FALLBACK"] = "error"
    os.environ.setdefault("GPUKERN_VERIFY_IR", "1")
    os.environ.pop("GPUKERN_TARGET", None)
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ["JAX_NUM_CPU_DEVICES"] = "4"

    if standin := config.getoption("standin"):
        import tests.standin

        tests.standin.install(standin)


def chosen_targets(config):
    if names := config.getoption("targets"):
        return names.split(",")
    if standin := config.getoption("standin"):
        return [STANDINS[standin]]
    return list(DEFAULT_TARGETS)


def applies(test, name, config):
    """Whether the markers on `test` let it run on the target `name`."""

    def listed(marker):
        return name in marker.args or name.partition("-")[0] in marker.args

    emulated = name in ("sanitizer", STANDINS.get(config.getoption("standin")))
    return (
        not (emulated and test.get_closest_marker("slow"))
        and all(map(listed, test.iter_markers("only_on")))
        and not any(map(listed, test.iter_markers("not_on")))
    )


def pytest_generate_tests(metafunc):
    if "target" not in metafunc.fixturenames:
        return
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0]
        if "target" in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return
    metafunc.parametrize("target", chosen_targets(metafunc.config), indirect=True)


def is_sampled(test, config):
    """The test's name decides, so that a new test leaves the rest of the sample as it was."""
    return (
        test.path.parent.name != "conformance"
        or zlib.crc32(test.name.encode()) % config.getoption("sample") == 0
    )


def has_turn(test, name, config):
    """The test's name decides, until GPUKERN_TEST_TURN moves every test along."""
    folder, file = test.path.parent.name, test.path.stem.removeprefix("test_")
    if not config.getoption("take_turns") or file not in TAKING_TURNS.get(folder, "").split():
        return True
    group = ["spir-intel", "spir-pocl"]
    if folder == "conformance":  # Only that folder is run on the other three.
        group = [*STANDINS.values()] if config.getoption("standin") else [*group, "spir-source"]
    if name not in group or any(map(test.get_closest_marker, ("only_on", "not_on"))):
        return True
    number = zlib.adler32(test.name.replace(name, "").encode())
    return group[(number + int(os.environ.get("GPUKERN_TEST_TURN", "0"))) % len(group)] == name


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        name = item.callspec.params.get("target") if hasattr(item, "callspec") else None
        is_for_target = name not in TARGETS or (
            applies(item, name, config) and has_turn(item, name, config)
        )
        return is_for_target and is_sampled(item, config)

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)

    no_modules = pytest.mark.skipif(
        sys.platform != "linux" or bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        reason="Linux with an ordinary Python is missing, and modules are built only there",
    )
    for item in items:
        if item.path.parent.name == "aot":  # the tests, and the examples in the docstrings
            item.add_marker(no_modules)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """`--doctest-ignore-import-errors` would also skip a file of tests that cannot be imported."""
    report = yield
    is_ignored = report.skipped and "unable to import module" in str(report.longrepr)
    if is_ignored and collector.path.name.startswith("test_"):
        report.outcome, report.longrepr = "failed", f"{collector.path} raises an ImportError"
    return report


def pytest_collection_finish():
    """The collector of cycles need not walk the tests and their libraries again and again."""
    gc.freeze()


def pytest_report_teststatus(report):
    """Only a test that something to be installed would enable counts as skipped."""
    is_skipped = report.skipped and not hasattr(report, "wasxfail")
    if is_skipped and (category := summary.category_of(summary.reason_of(report))):
        return category, "", category
    return None


def pytest_terminal_summary(terminalreporter, config):
    if (path := config.getoption("outcomes")) and not hasattr(config, "workerinput"):
        summary.record(path, terminalreporter.stats)


def identify(device):
    """The test target that a device serves as."""
    if device.target != "spir":
        return device.target
    if device.hardware.platform.name == "rusticl":
        return "spir-rusticl"
    if device.arch.startswith("opencl-c"):
        return "spir-source"
    return "spir-pocl" if device.name.startswith(("cpu-", "pthread-")) else "spir-intel"


@functools.cache
def find_device(name):
    import gpukern as gk

    if name in ("cpu", "sanitizer"):
        return gk.device(name)
    return next((device for device in gk.devices() if identify(device) == name), None)


def report_absent(name, config):
    if name in RUNTIMES:
        if name != "spir-source" and platform.machine() not in ("x86_64", "AMD64"):
            pytest.skip(f"{RUNTIMES[name]} is missing, and is required on x86-64 only")
        missing(RUNTIMES[name])
    if config.getoption("targets"):
        missing(f"a GPU for {name}")
    pytest.skip(f"a GPU for {name} is missing")


@pytest.fixture(scope="session")
def validated_spirv():
    """Pass every module through spirv-val, where it is installed, on its way to a driver."""
    from gpukern.targets.spir.device import SpirDevice

    build = SpirDevice.build

    def validate_and_build(device, artifact):
        if artifact.arch.startswith("spirv") and shutil.which("spirv-val"):
            subprocess.run(["spirv-val", "-"], input=artifact.code.binary, check=True)
        return build(device, artifact)

    with mock.patch.object(SpirDevice, "build", validate_and_build):
        yield


@pytest.fixture
def target(request):
    """Make one device current for the test, and give its id, such as "cpu" or "spir-pocl"."""
    if request.param == STANDINS.get(request.config.getoption("standin")):
        from tests.standin import choose_device

        device = choose_device(request.node.originalname)
    else:
        device = find_device(request.param) or report_absent(request.param, request.config)
    if device.target == "spir":
        request.getfixturevalue("validated_spirv")
    with device:
        yield request.param


@pytest.fixture
def on_cpu():
    """Make the CPU current, for a test that needs no other device."""
    with find_device("cpu"):
        yield


@pytest.fixture
def device(target):
    """The device that `target` has made current."""
    import gpukern as gk

    return gk.device()
