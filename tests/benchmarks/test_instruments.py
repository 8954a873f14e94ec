"""The benchmarks' own instruments: the result check, the SASS count, the workers and the tables."""

import importlib
import os
import re

import numpy as np
import pytest

from benchmarks import case_files, elementwise, gcn, sass, workloads
from benchmarks.report import Report
from benchmarks.tensor_cores import code as tile_code
from benchmarks.worker import FailedError, MissingError, Worker
from tests.needs import missing


def quick(name):
    return workloads.build(name, workloads.size_of(name, "quick"))


@pytest.mark.parametrize("name", workloads.NAMES)
def test_untouched_outputs_fail_the_check(name):
    case = quick(name)
    with pytest.raises(workloads.WrongResultError, match="elements differ from NumPy"):
        case.check(case.launch.arguments[-len(case.expected) :])


def test_one_wrong_element_fails_the_check():
    case = quick("saxpy")
    a, x, y, _ = case.launch.arguments
    out = a * x + y
    case.check([out])
    out[-1] += 0.001
    with pytest.raises(workloads.WrongResultError, match=f"1 of {out.size} elements"):
        case.check([out])


@pytest.mark.parametrize("name", workloads.NAMES)
def test_gpukern_kernels_are_right(name):
    from benchmarks.kernels import with_gpukern

    case = quick(name)
    with_gpukern.bind(case.launch, target="cpu")()
    case.check(case.launch.arguments[-len(case.expected) :])


@pytest.mark.parametrize("name", ["nbody", "stencil3d"])
def test_a_case_is_the_same_from_its_files(name, tmp_path):
    case = quick(name)
    case_files.save(case, tmp_path / name)
    loaded = case_files.load(tmp_path / name)
    np.testing.assert_equal(loaded.launch.arguments, case.launch.arguments)
    np.testing.assert_equal(loaded.expected, case.expected)
    assert type(loaded.launch.arguments[0]) is np.ndarray


def test_a_sample_ends_with_the_last_item_and_meets_every_lane():
    chosen = range(2**16)[workloads.case.sample(2**16, 512)]
    assert chosen[-1] == 2**16 - 1
    assert {item % 32 for item in chosen} == set(range(32))


def parse(text):
    """Instructions separated by semicolons, dressed as nvdisasm prints them."""
    lines = [line.strip() for line in text.split(";")]
    body = [line if line.endswith(":") else f"    /*0010*/   {line} ;" for line in lines]
    return sass.parse("\n".join(["", ".text.k:", *body]), "k")


def test_sass_count_leaves_out_padding_and_slow_paths():
    code = parse(
        "@P0 EXIT; LDG.E R0, [R2]; NOP; @!P1 BRA `(.L_x_0);"
        "FMUL R0; FMUL R0; CALL.REL.NOINC `($slow); BRA `(.L_x_1);"
        ".L_x_0:; FFMA R0; .L_x_1:; STG.E [R2], R0; EXIT; .L_x_2:; BRA `(.L_x_2); NOP"
    )
    assert sass.per_thread(code) == len(["EXIT", "LDG", "BRA", "FFMA", "STG", "EXIT"])


def test_sass_count_takes_the_guarded_work_but_not_the_failed_check():
    code = parse(
        "@P0 BRA `(.L_x_0); LDG.E R0, [R2]; .L_x_0:; @P1 BRA `(.L_x_1); STG.E [R2], R0; EXIT;"
        ".L_x_1:; ATOMG.E.CAS PT, R0; STG.E [R4], R0; STG.E [R6], R0; EXIT"
    )
    assert sass.per_thread(code) == len(["BRA", "LDG", "BRA", "STG", "EXIT"])


def test_the_main_loop_is_the_one_with_the_most_matrix_instructions():
    code = parse(
        ".L_x_0:; HMMA.16816.F32 R0; @P0 BRA `(.L_x_0); .L_x_1:; LDGSTS.E.BYPASS.128 [R1], [R2];"
        "LDG.E.U16 R0; LDGDEPBAR; LDG.E R0; NOP; HMMA.16816.F32 R0; HMMA.16816.F32 R0;"
        "@P0 BRA `(.L_x_1); EXIT"
    )
    trip = sass.busiest_trip(code, "HMMA")
    assert (len(trip), sass.loaded_bytes(trip)) == (7, 16 + 2 + 4)


@pytest.mark.parametrize(("name", "of_triton"), [("product", 208), ("attention, fast exp", 672)])
def test_the_tile_kernels_main_loops_are_as_tight_as_tritons(name, of_triton):
    try:
        assembled, trip = tile_code.main_loop(tile_code.compile_ptx("gpukern", name)[0])
    except MissingError as error:
        missing(f"a tool ({error})")
    assert sum(each.opcode.startswith("HMMA") for each in trip) == 64
    assert len(trip) <= of_triton
    assert assembled.spilled_bytes == 0


def test_sass_count_is_per_source_iteration_of_the_unrolled_loop():
    code = parse(
        ".L_x_0:; MUFU.RSQ R0; MUFU.RCP R0; MUFU.RSQ R0; MUFU.RCP R0; @!P0 BRA P1, `(.L_x_0);"
        ".L_x_1:; MUFU.RSQ R0; MUFU.RCP R0; @P0 BRA `(.L_x_1); EXIT"
    )
    assert sass.per_iteration(code, sass.Marker("MUFU.RSQ", 1)) == 5 / 2
    with pytest.raises(ValueError, match="no loop holds a multiple of 1 ATOMS"):
        sass.per_iteration(code, sass.Marker("ATOMS", 1))


def test_sass_count_repeats_a_loop_that_was_not_unrolled():
    code = parse("MOV R0; .L_x_0:; FADD R0; BAR.SYNC 0x0; @P0 BRA `(.L_x_0); STG.E [R2], R0; EXIT")
    assert sass.per_thread(code, sass.Marker("FADD", 8)) == 1 + 8 * 3 + 2


def test_sass_count_repeats_an_inner_loop_that_was_unrolled_in_part():
    code = parse(
        ".L_x_0:; BAR.SYNC 0x0; .L_x_1:; FFMA R0; FFMA R0; @P0 BRA `(.L_x_1);"
        "BAR.SYNC 0x0; @P1 BRA `(.L_x_0); EXIT"
    )
    assert sass.per_iteration(code, sass.Marker("BAR", 2), sass.Marker("FFMA", 16)) == 3 + 8 * 3


def test_a_worker_outlives_errors_and_crashes():
    with Worker({"BENCHMARK_PEER": "set"}) as worker:
        with pytest.raises(MissingError, match="No module named 'absent_peer'"):
            worker.call(importlib.import_module, "absent_peer")
        with pytest.raises(FailedError, match="ZeroDivisionError"):
            worker.call(divmod, 1, 0)
        with pytest.raises(FailedError, match="the process died"):
            worker.call(os._exit, 1)
        assert worker.call(os.getenv, "BENCHMARK_PEER") == "set"


def test_a_mean_is_given_only_for_a_whole_column(capsys):
    times = {"ours": {"a": 1, "b": 1}, "whole": {"a": 2, "b": 8}, "partial": {"a": 3}}
    report = Report("machine", {})
    report.ratios("Ratios", {name: (name, "ours") for name in ("whole", "partial")}, times)
    np.testing.assert_allclose(list(report.tables["Ratios"]["whole"].values()), [2, 8, 4])
    assert report.tables["Ratios"]["partial"] == {"a": 3}
    assert "| b                  |     8 |         |" in capsys.readouterr().out


def test_each_group_has_its_own_mean_and_worst():
    times = {"ours": {"a": 1, "b": 1, "c": 1}, "peer": {"a": 2, "b": 8}}
    groups = {", two": "ab", ", all": "abc"}
    report = Report("machine", {})
    report.ratios("Ratios", {"peer": ("peer", "ours")}, times, groups, labels={"a": "A"}, worst=min)
    expected = {"A": 2, "b": 8, "**geometric mean, two**": 4, "**worst, two**": 2}
    assert report.tables["Ratios"]["peer"] == pytest.approx(expected)


def test_gcn_is_counted_by_the_same_rule():
    listing = """
k:
\ts_cbranch_execz .L2
.L1: ; the loop
\tglobal_load_dword v1, v[2:3], off
\ts_nop 0
\tglobal_store_dword v[2:3], v1, off
\ts_cbranch_execnz .L1
.L2:
\ts_endpgm
\t.section .rodata
    .name:           k
    .private_segment_fixed_size: 0
    .sgpr_count:     12
    .vgpr_count:     4
"""
    kernel = gcn.read(listing, "k")
    assert sass.per_iteration(kernel.code, sass.Marker("global_store", 1)) == 3
    assert sass.per_thread(kernel.code) == 5
    assert (kernel.vector_registers, kernel.scalar_registers, kernel.local_bytes) == (4, 12, 0)


@pytest.mark.parametrize("form", elementwise.FORMS)
def test_each_elementwise_form_has_wide_accesses(form):
    ptx = elementwise.compile_ptx(form, "float16", "sm_90")
    assert len(re.findall(r"(?:ld|st)\.global\S*\.(?:v4\.b32|v2\.b64)", ptx)) == 3
