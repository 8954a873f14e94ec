"""The environment of a test run, and the `target` fixture that repeats a test on each device."""

import functools
import os
import platform
import shutil
import tempfile

import pytest

from tests.needs import missing

TARGETS = ("cpu", "sanitizer", "spir-intel", "spir-pocl", "ptx", "amdgpu")
STANDINS = {"cuda": "ptx", "hip": "amdgpu"}


def pytest_addoption(parser):
    group = parser.getgroup("gpukern")
    group.addoption("--targets", help=f"comma-separated devices to test, of {', '.join(TARGETS)}")
    group.addoption("--standin", choices=STANDINS, help="run CuPy on a stand-in for this driver")


def pytest_configure(config):
    unknown = set(chosen_targets(config)) - set(TARGETS)
    if unknown:
        raise pytest.UsageError(f"--targets: {sorted(unknown)} not among {', '.join(TARGETS)}")

    cache = tempfile.mkdtemp(prefix="gpukern-test-cache-")
    config.add_cleanup(functools.partial(shutil.rmtree, cache, ignore_errors=True))
    os.environ["GPUKERN_CACHE_DIR"] = cache
    os.environ["GPUKERN_FALLBACK"] = "error"
    os.environ.pop("GPUKERN_TARGET", None)

    if standin := config.getoption("standin"):
        import tests.standin

        tests.standin.install(standin)


def chosen_targets(config):
    if names := config.getoption("targets"):
        return names.split(",")
    if standin := config.getoption("standin"):
        return [STANDINS[standin]]
    return list(TARGETS)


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


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        name = item.callspec.params.get("target") if hasattr(item, "callspec") else None
        return name not in TARGETS or applies(item, name, config)

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


def is_pocl(device):
    name = device.name.lower()
    return name.startswith(("cpu-", "pthread-")) or "pocl" in name or "portable" in name


@functools.cache
def find_device(name):
    """The name that `gk.device` knows a test target by, or None where it is absent."""
    import gpukern as gk

    target, _, runtime = name.partition("-")
    if target in ("cpu", "sanitizer"):
        return target
    devices = [device for device in gk.devices() if device.target == target]
    for index, device in enumerate(devices):
        if not runtime or (not device.is_gpu and is_pocl(device) == (runtime == "pocl")):
            return f"{target}:{index}"
    return None


def report_absent(name, config):
    if name == "spir-pocl":
        missing("PoCL 7 (conda-forge's pocl-cpu, with OCL_ICD_VENDORS naming its vendors folder)")
    if name == "spir-intel":
        if platform.machine() not in ("x86_64", "AMD64"):
            pytest.skip("Intel's OpenCL runtime exists for x86-64 only")
        missing("Intel's OpenCL runtime (the spir-cpu extra)")
    if config.getoption("standin"):
        pytest.fail(f"the stand-in driver gave no {name} device", pytrace=False)
    if config.getoption("targets"):
        missing(f"a GPU for {name}")
    pytest.skip(f"a GPU for {name} is missing")


@pytest.fixture
def target(request):
    """Make one device current for the test, and give its id, such as "cpu" or "spir-pocl"."""
    import gpukern as gk

    name = find_device(request.param)
    if name is None:
        report_absent(request.param, request.config)
    with gk.device(name):
        yield request.param


@pytest.fixture
def device(target):
    """The device that `target` has made current."""
    import gpukern as gk

    return gk.device(find_device(target))
