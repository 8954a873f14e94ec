"""The stand-ins can fail: a planted fault gives a wrong answer or an error, never a hang."""

import dataclasses
import re

import numpy as np
import pytest

import gpukern as gk
from gpukern.drivers.cupy.device import CupyDevice
from gpukern.runtime.usage import Usage
from gpukern.targets import gpu_backend
from gpukern.targets.amdgpu import codegen as amdgpu_codegen
from gpukern.targets.ptx import workarounds
from gpukern.types import Pointer
from tests.standin import machine, orders

pytestmark = pytest.mark.only_on("ptx", "amdgpu")

THREADS = 128
MIRRORED = list(reversed(range(THREADS)))

BARRIER = r"call [^@\n]*@llvm\.(?:nvvm\.barrier\.cta|amdgcn\.s\.barrier).*"
SYNCWARP = r"call [^@\n]*@llvm\.(?:nvvm\.bar\.warp|amdgcn\.wave\.barrier).*"
THREAD = r"@llvm\.(?:nvvm\.read\.ptx\.sreg\.tid|amdgcn\.workitem\.id)\.x"


@pytest.fixture
def plant(target, monkeypatch):
    """Has a function edit the LLVM text of every kernel from now on, before it is optimised."""
    parsed = gpu_backend.parsed

    def install(edit):
        def parse_edited(text, *rest):
            assert edit(text) != text
            return parsed(edit(text), *rest)

        monkeypatch.setattr(gpu_backend, "parsed", parse_edited)

    return install


def fresh(function, **options):
    return gk.kernel(cache=False, **options)(function)


def mirror_blocks(x):
    shared, t = gk.shared.array(THREADS, np.int32), gk.threadIdx.x
    shared[t] = x[t]
    gk.syncwarp()
    gk.syncthreads()
    x[t] = shared[THREADS - 1 - t]


def mirror_warps(x):
    shared, t = gk.shared.array(THREADS, np.int32), gk.threadIdx.x
    shared[t] = x[t]
    gk.syncwarp()
    x[t] = shared[t ^ 31]


def trade_between_neighbours(x):
    x[gk.threadIdx.x] = gk.warp.shuffle_xor(x[gk.threadIdx.x], 1)


def subtract(a, b, out):
    out[0] = a - b


def shuffled(function):
    """Where the kernel takes each element from."""
    x = np.arange(THREADS, dtype=np.int32)
    fresh(function, checks=False)[1, THREADS](x)
    return x.tolist()


def difference():
    out = np.zeros(1, np.int64)
    fresh(subtract, checks=False)[1, 1](1000, 1, out)
    return out[0]


def test_a_removed_barrier_gives_a_wrong_answer(plant):
    assert shuffled(mirror_blocks) == MIRRORED
    plant(lambda text: re.sub(BARRIER, "", text))
    assert shuffled(mirror_blocks) != MIRRORED


@pytest.mark.not_on("amdgpu")  # where it is no instruction
def test_a_removed_syncwarp_gives_a_wrong_answer(plant):
    expected = [t ^ 31 for t in range(THREADS)]
    assert shuffled(mirror_warps) == expected
    plant(lambda text: re.sub(SYNCWARP, "", text))
    assert shuffled(mirror_warps) != expected


@pytest.mark.parametrize(
    ("of_even_lanes", "of_odd_lanes", "message"),
    [
        (BARRIER, BARRIER, "threads wait at different barriers"),
        (SYNCWARP, SYNCWARP, r"the lanes of warp \d wait at different warp operations"),
        (SYNCWARP, BARRIER, "thread 0 waits for lanes that wait at a barrier"),
    ],
    ids=["barriers", "warp operations", "deadlock"],
)
def test_a_mismatched_collective_is_an_error(plant, of_even_lanes, of_odd_lanes, message):
    def split(text):
        even, odd, thread = (
            re.search(pattern, text)[0] for pattern in (of_even_lanes, of_odd_lanes, THREAD)
        )
        return f"""
            {text.replace(even, "call void @split()")}
            define void @split() convergent alwaysinline {{
                %thread = call i32 {thread}()
                %is_odd = trunc i32 %thread to i1
                br i1 %is_odd, label %odd, label %even
            odd:
                {odd} nomerge
                ret void
            even:
                {even} nomerge
                ret void
            }}
        """

    plant(split)
    with pytest.raises(gk.DeviceError, match=message):
        shuffled(mirror_blocks)


@pytest.mark.only_on("amdgpu")
def test_code_that_forgets_the_upper_half_of_a_wave_is_wrong_on_waves_of_64(plant):
    expected = [t ^ 1 for t in range(THREADS)]
    with gk.device("amdgpu:1") as device:
        assert device.arch == "gfx942"
        assert shuffled(trade_between_neighbours) == expected
        plant(lambda text: text.replace("mbcnt.hi(i32 -1", "mbcnt.hi(i32 0"))
        wrong = shuffled(trade_between_neighbours)
    assert wrong[:32] == expected[:32]
    assert wrong[32:] != expected[32:]


@pytest.mark.parametrize("scenario", orders.SCENARIOS)
def test_a_missing_wait_between_streams_gives_a_wrong_answer(cupy, monkeypatch, scenario):
    monkeypatch.setattr(Usage, "precede", lambda *arguments: None)
    found, expected = scenario(cupy)
    assert found != expected


def test_a_native_launcher_that_ignores_other_streams_gives_a_wrong_answer(cupy, monkeypatch):
    monkeypatch.setattr("gpukern.jit.plans.LaunchPlanner.test_queue_access", lambda planner: None)
    for name in ("add", "copy"):
        monkeypatch.setattr(orders, name, gk.kernel(getattr(orders, name).__wrapped__))
    orders.warm_up(cupy)
    found, expected = orders.download_after_write(cupy)
    assert found != expected


def test_a_capture_that_waits_for_the_default_stream_is_an_error(cupy):
    stream, event = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.null.record()
    stream.begin_capture()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="cannot wait for work outside"):
        stream.wait_event(event)
    stream.end_capture()


def swap_slots(monkeypatch, choose):
    """Has the launcher pass two arguments in each other's places."""
    load = CupyDevice.load

    def load_swapped(device, artifact):
        slots = list(artifact.slots)
        scalars = [n for n, slot in enumerate(slots) if not isinstance(slot.type, Pointer)]
        pointers = [n for n, slot in enumerate(slots) if isinstance(slot.type, Pointer)]
        first, second = choose(scalars, pointers)
        slots[first], slots[second] = slots[second], slots[first]
        return load(device, dataclasses.replace(artifact, slots=tuple(slots)))

    monkeypatch.setattr(CupyDevice, "load", load_swapped)


def test_two_numbers_in_each_others_places_give_a_wrong_answer(target, monkeypatch):
    assert difference() == 999
    swap_slots(monkeypatch, lambda scalars, pointers: scalars[:2])
    assert difference() == -999


def test_a_number_in_the_place_of_an_array_is_an_error(target, monkeypatch):
    swap_slots(monkeypatch, lambda scalars, pointers: (scalars[0], pointers[-1]))
    with pytest.raises(gk.DeviceError, match="is 0x3e8, which is not this device's memory"):
        difference()


def test_a_stray_access_is_an_error_and_the_next_launch_runs(plant, monkeypatch):
    stray = "store volatile i32 0, ptr addrspace(1) inttoptr (i64 8 to ptr addrspace(1))"
    plant(lambda text: re.sub(BARRIER, stray, text))
    with pytest.raises(gk.DeviceError, match="a thread touched memory that is not there"):
        shuffled(mirror_blocks)
    monkeypatch.undo()
    assert shuffled(mirror_blocks) == MIRRORED


def test_a_write_past_dynamic_shared_memory_is_an_error(target):
    def overrun(x):
        shared = gk.shared.array(0, np.int32)
        shared[gk.threadIdx.x] = 1
        gk.syncthreads()
        x[0] = shared[0]

    kernel, x = fresh(overrun, checks=False), np.zeros(1, np.int32)
    kernel[1, 16, None, 64](x)
    with pytest.raises(gk.DeviceError, match="wrote past the end of shared memory"):
        kernel[1, 17, None, 64](x)


def wait_for_block(flags, awaited, out):
    own = gk.shared.array(1, np.int64)
    own[0] = gk.blockIdx.x + 10
    gk.syncthreads()
    gk.atomic.exch(flags, gk.blockIdx.x, 1)
    while gk.atomic.add(flags, awaited, 0) == 0:
        pass
    out[gk.blockIdx.x] = own[0]


@pytest.mark.filterwarnings("ignore:this loop only spins")
def test_blocks_take_turns_and_one_that_waits_for_ever_is_an_error(target, monkeypatch):
    kernel, out = fresh(wait_for_block), np.zeros(3, np.int64)
    kernel[3, 1](np.zeros(4, np.int32), 2, out)
    assert out.tolist() == [10, 11, 12]
    monkeypatch.setattr(machine, "WATCHDOG_SECONDS", 0.1)
    with pytest.raises(gk.DeviceError, match=r"threads still ran after 0\.1 s"):
        kernel[3, 1](np.zeros(4, np.int32), 3, out)


@pytest.mark.parametrize(
    ("threads", "shared_bytes", "message"),
    [
        (32, 0, r"requires blocks of \(128, 1, 1\)"),
        (THREADS, 65536, "bytes of dynamic shared memory"),
    ],
)
def test_launch_bounds_hold_for_cupys_own_launches(device, threads, shared_bytes, message):
    import cupy

    numbers = np.arange(THREADS, dtype=np.int32)
    kernel = fresh(mirror_blocks, checks=False)
    artifact = kernel.compile(
        numbers, target=device.target, arch=device.arch, block=THREADS
    ).artifact
    with cupy.cuda.Device(device.ordinal):
        x, module = cupy.asarray(numbers), cupy.cuda.Module()
        module.load(artifact.code.binary)
        function = module.get_function(artifact.name)
        function((1,), (THREADS,), (x,))
        assert x.get().tolist() == MIRRORED
        with pytest.raises(cupy.cuda.driver.CUDADriverError, match=message):
            function((1,), (threads,), (x,), shared_mem=shared_bytes)


@pytest.mark.only_on("ptx")
def test_ptx_that_does_not_assemble_is_refused(target, monkeypatch):
    monkeypatch.setattr(workarounds, "respell", lambda ptx: ptx.replace("sub.s64", "sub.s63"))
    with pytest.raises(gk.DeviceError, match=r"ptxas failed.*\.s63"):
        difference()


@pytest.mark.only_on("amdgpu")
def test_a_code_object_that_is_not_linked_is_refused(target, monkeypatch):
    monkeypatch.setattr(amdgpu_codegen, "link", lambda relocatable: relocatable)
    with pytest.raises(gk.DeviceError, match="it is not linked"):
        difference()


@pytest.mark.only_on("amdgpu")
def test_a_relocation_that_is_left_out_is_refused(target, monkeypatch):
    monkeypatch.setattr("gpukern.targets.amdgpu.linker._relocate", lambda *arguments: None)
    with pytest.raises(gk.DeviceError, match="the descriptor does not lead to the code"):
        difference()
