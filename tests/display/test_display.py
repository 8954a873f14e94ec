"""What notebooks show of devices, arrays and kernels, and what a profile counts."""

import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import gpukern as gk
from gpukern.runtime.profiling import Profile


def page(value):
    """Parsing as XML fails on anything that is not escaped or not closed."""
    return ET.fromstring(value._repr_html_())


def words(node):
    return "".join(node.itertext())


def rows(value):
    return [list(map(words, row)) for row in page(value).iter("tr") if len(row)]


def test_devices_are_a_list_and_a_table():
    devices = gk.devices()
    assert isinstance(devices, list)
    assert [row[:2] for row in rows(devices)[1:]] == [
        [f"{device.target}:{device.index}", device.name] for device in devices
    ]


def test_an_array_shows_its_corners(target):
    table = rows(gk.to_device(np.arange(2 * 20 * 30).reshape(2, 20, 30))[::-1])
    assert table[0] == ["", *"01234…", "25", "26", "27", "28", "29"]
    assert table[1][:3] == ["0", "600", "601"]
    assert set(table[6]) == {"…"}
    assert table[-1][0::11] == ["19", "1199"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array(1 / 3), [["0.33333"]]),
        (np.array([True, False]), [["0", "1"], ["True", "False"]]),
        (np.zeros((0, 3)), []),
        (np.ones((1, 1), [("<b>", "i4"), ("y", "f4")]), [["", "0"], ["0", "(1, 1.0)"]]),
    ],
)
def test_odd_arrays(values, expected):
    assert rows(gk.to_device(values, "cpu")) == expected


def halve(x):
    return np.float32(np.float64(x) / 3)


def costly(a, index, out):
    i = gk.grid(1)
    tile = gk.shared.array(256, np.float32)
    tile[i] = a[i] if i < 9 else a[0]
    gk.syncthreads()
    value = a[index[i]]
    out[2 * i] = halve(value) + tile[31 - i]


def marks(value):
    source = next(page(value).iter("pre"))
    return {
        words(line).split("\n")[0][6:].strip(): {x.text for x in line if x.get("title")}
        for line in source
        if any(x.get("title") for x in line)
    }


ARGUMENTS = np.zeros(32, np.float32), np.zeros(32, np.int32), np.zeros(64, np.float32)
MARKS = {
    "value = a[index[i]]": {"gather", "bounds check"},
    "out[2 * i] = halve(value) + tile[31 - i]": {"scatter"},
    "return np.float32(np.float64(x) / 3)": {"float64"},
}


@pytest.mark.filterwarnings("ignore::gpukern.PerformanceWarning")
@pytest.mark.parametrize(
    ("name", "registers", "instruction"),
    [
        ("cpu", r"[1-9]\d* vector registers", "ret"),
        ("ptx", r"[1-9]\d* registers|without ptxas", "ld.global"),
        ("amdgpu", r"[1-9]\d* vector and \d+ scalar registers", "s_endpgm"),
        ("spir", "registers chosen by the driver", "OpControlBarrier"),
    ],
)
def test_a_listing(name, registers, instruction):
    compiled = gk.kernel(costly).compile(*ARGUMENTS, target=name, grid=1, block=32)
    assert marks(compiled) == MARKS
    assert re.search(f"({registers}) · 1 KiB of shared memory", words(page(compiled)[0]))
    source, ir, assembly = map(words, page(compiled).iter("pre"))
    assert "if i < 9 else" in source
    assert ir == compiled.ir.rstrip()
    assert instruction in assembly


@pytest.mark.parametrize("name", ["cpu", "sanitizer"])
def test_a_kernel_shows_its_newest_launch(name):
    kern = gk.kernel(costly, target=name)
    assert "has not been launched yet" in words(page(kern))
    kern[1, 32](*ARGUMENTS)
    assert "block (32, 1, 1)" in words(page(kern))
    assert marks(kern) == (MARKS if name == "cpu" else {})


def test_a_profile_counts_launches_that_were_native_before(target, device):
    @gk.kernel
    def bump(a):
        a[gk.grid(1)] += 1

    a = gk.zeros(256, np.int32)
    for _ in range(3):
        bump[4, 64](a)
    with Profile() as profile:
        a[:] = np.arange(256, dtype=np.int32)
        for _ in range(5):
            bump[4, 64](a)
        assert a.numpy()[0] == 5
    bump[4, 64](a)
    assert {tuple(what): (total.calls, total.nbytes) for what, total in profile.totals.items()} == {
        ("copy", "to device", device): (1, 1024),
        ("kernel", "bump", device): (5, 0),
        ("copy", "to host", device): (1, 1024),
    }
    assert all(total.seconds >= 0 for total in profile.totals.values())
