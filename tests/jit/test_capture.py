"""A replay does what its block would have done, and what cannot be recorded is refused."""

import _thread
import contextlib
import contextvars
import copy
import gc
import os
import pickle
import signal
import sys
import threading
import time
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
import gpukern.numpy as xp
from gpukern.compat import cuda
from gpukern.jit import replay
from gpukern.runtime.memory import PooledMemory
from tests import standin
from tests.needs import need_module, need_plans_for_drivers, posix

pytestmark = pytest.mark.filterwarnings("error:every replay")
on_the_cpu = pytest.mark.only_on("cpu")
on_gpus = pytest.mark.only_on("ptx", "amdgpu")
on_one_of_each_kind = pytest.mark.not_on("spir-intel", "sanitizer")


@gk.kernel
def advance(x, by):
    i = gk.grid(1)
    x[i] = 3 * x[i] % 1009 + by


@gk.kernel
def append(log, count):
    log[count[0]] = count[0] + 1
    count[0] += 1


@gk.vectorize
def blend(x, y):
    return 2 * x + y


def numbers(*values):
    return gk.to_device(np.array(values or (1, 2, 3, 4), np.int32))


def advanced(x, *steps):
    for by in steps:
        x = 3 * np.asarray(x) % 1009 + by
    return x.tolist()


def test_launches_run_at_each_replay_and_not_before(target):
    x = numbers()
    for _ in range(3):  # so that the native launcher has a plan
        advance.forall(4)(numbers(), 0)
    with gk.capture() as graph:
        for by in 1, 2, 3:
            advance.forall(4)(x, by)
    assert x.tolist() == [1, 2, 3, 4]
    graph.launch(repeat=0)
    graph.launch()
    assert x.tolist() == advanced([1, 2, 3, 4], 1, 2, 3)
    graph.launch(np.int64(200))  # Its batches end in the middle of the graph.
    assert x.tolist() == advanced([1, 2, 3, 4], *[1, 2, 3] * 201)
    assert repr(graph).startswith("<gpukern graph of 3 launches on ")


def test_array_operations_repeat_as_in_numpy(target):
    def step(x, y, zeros):
        total = zeros((), np.int32)
        total += x.sum(dtype=np.int32)
        old = x.copy()
        x[1:] = x[:-1]
        x[0] = total % 7
        y[...] = fused(old, y)
        y[:2].fill(5)
        y[3:].fill(total)
        return blend(x, y)

    fused = gk.fuse(lambda a, b: (a + b) % 11)
    x, y, hx, hy = numbers(), numbers(5, 6, 7, 8), np.int32([1, 2, 3, 4]), np.int32([5, 6, 7, 8])
    with gk.capture() as graph:
        result = step(x, y, gk.zeros)
    fused = fused.__wrapped__
    for repeat in 1, 3:
        graph.launch(repeat)
        for _ in range(repeat):
            with gk.device("cpu"):
                expected = step(hx, hy, np.zeros)
        assert [a.tolist() for a in (x, y, result)] == [a.tolist() for a in (hx, hy, expected)]


@on_one_of_each_kind
def test_generalised_ufuncs_reductions_and_numba_kernels(target):
    @gk.guvectorize("(n)->()")
    def total(row, out):
        out[0] = row.sum()

    @cuda.jit
    def double(a):
        a[cuda.grid(1)] *= 2

    add = gk.vectorize(lambda x, y: x + y, identity=0)
    x, stream = cuda.to_device(np.int32([1, 2, 3, 4])), cuda.stream()
    ours = gk.DeviceArray(x._view)
    with gk.capture() as graph:
        double[1, 4, stream](x)
        sums, whole = total(ours.reshape(2, 2)), add.reduce(ours)
    graph.launch(2)
    assert (sums.tolist(), whole.item()) == ([12, 28], 40)


@pytest.mark.only_on("cpu", "ptx")
def test_sorts_scans_and_index_arrays_follow_their_inputs(target):
    keys, counts = gk.empty(300, np.int32), gk.empty(300, np.int32)
    with gk.capture() as graph:
        ordered, moved = gk.sort_by_key(keys, counts)
        ends = xp.cumsum(moved, dtype=np.int32)
        picked = ends[[0, -1]]
    for seed in range(2):
        keys[...], counts[...] = given = np.random.default_rng(seed).integers(0, 99, (2, 300))
        graph.launch()
        expected = given[1][np.argsort(given[0], kind="stable")].cumsum()
        assert (ordered.tolist(), ends.tolist()) == (sorted(given[0]), expected.tolist())
        assert picked.tolist() == [expected[0], expected[-1]]


@pytest.mark.only_on("cpu", "ptx")
def test_a_matrix_product_is_a_kernel_and_not_a_librarys_call(target):
    turn = np.float32([[1, 1], [1, 0]])
    a, b = gk.to_device(turn), gk.to_device(turn)
    with gk.capture() as graph:
        a[...] = a @ b
        with pytest.raises(gk.DeviceError, match=r"linalg\.inv.* cannot be recorded"):
            xp.linalg.inv(a)
    graph.launch(9)
    assert a.tolist() == [[89, 55], [55, 34]]


def test_host_values_are_those_of_the_recording_at_every_replay(target):
    host, x = np.int32([8, 7, 6, 5, 4, 3, 2, 1])[::-2], numbers()
    with gk.capture() as graph:
        made = gk.to_device(host)
        made += x
        x[...] = host.astype(np.float64) + 0.5
        x += host
        blended = blend(x, host)
    host[...] = 0
    graph.launch(2)
    assert made.tolist() == [3, 9, 15, 21]
    assert (x.tolist(), blended.tolist()) == ([2, 6, 10, 14], [5, 15, 25, 35])


@on_one_of_each_kind
def test_records_are_assigned_field_by_field(target):
    x = gk.to_device(np.array([(1, 2), (3, 4)], [("a", "i4"), ("b", "i4")]))
    with gk.capture() as graph:
        x[0] = (5, 6)
        twin = x.copy()
    graph.launch()
    assert twin.tolist() == [(5, 6), (3, 4)]


def test_a_kernel_prints_at_each_replay(target, capsys):
    @gk.kernel
    def show(x):
        print(x[0])

    x = numbers()
    with gk.capture() as graph:
        advance.forall(4)(x, 1)
        show[1, 1](x)
    assert not capsys.readouterr().out
    graph.launch(3)
    assert capsys.readouterr().out.split() == ["4", "13", "40"]


def test_a_graph_keeps_its_arrays_and_its_code_until_it_dies(target):
    def build():
        kernel, hidden = gk.kernel(advance.__wrapped__), numbers()
        with gk.capture() as graph:
            kernel.forall(4)(hidden, 1)
            result = hidden.copy()
        return graph, result, weakref.ref(hidden._view.buffer)

    graph, result, buffer = build()
    gc.collect()
    gk.synchronize()
    others = [numbers(9, 9, 9, 9) for _ in range(8)]
    graph.launch(2)
    assert all(other._view.buffer is not buffer() for other in others)
    del graph
    gk.synchronize()
    others += [numbers(9, 9, 9, 9) for _ in range(8)]
    assert result.tolist() == advanced([1, 2, 3, 4], 1, 1)
    assert any(other._view.buffer is buffer() for other in others)


def test_temporaries_share_memory_that_nothing_outside_gets(target):
    x, kept = numbers(), []
    with mock.patch("gpukern.jit.capture.PooledMemory", wraps=PooledMemory) as allocate:
        with gk.capture() as graph:
            for _ in range(20):
                x[...] = (x + x) + x
                x %= 1009
            kept.append(x + x)
    assert allocate.call_count <= 3
    gk.synchronize()
    others = [numbers(9, 9, 9, 9) for _ in range(8)]
    graph.launch()
    assert kept[0].tolist() == [2 * each for each in advanced([1, 2, 3, 4], *[0] * 20)]
    assert all(other.tolist() == [9] * 4 for other in others)


def test_an_array_that_was_made_inside_has_no_values_before_a_replay(target):
    x = numbers()
    with gk.capture() as graph:
        twice = x + x
    for read in gk.DeviceArray.numpy, np.cumprod:
        with pytest.raises(gk.DeviceError, match=r"no values yet.*Call graph.launch\(\) first"):
            read(twice)
    graph.launch()
    assert twice.tolist() == [2, 4, 6, 8]


REFUSED = {
    "reading a device array's values": [
        lambda x: x.numpy(),
        lambda x: x[0],
        lambda x: float(x[:1].reshape(())),
        lambda x: bool(x[:1]),
        lambda x: [*x],
        lambda x: np.asarray(x, float),
        lambda x: np.interp(x, x, x),
        lambda x: np.copyto(np.zeros(4, np.int32), x),
        lambda x: pickle.dumps([x]),
        lambda x: blend.reduceat(x, [0]),
        lambda x: blend.at(x, [0], 1),
        lambda x: cuda.as_cuda_array(x).copy_to_host(),
    ],
    "with argument 'x' of advance in host memory": [
        lambda x: advance.forall(4)(np.zeros(4, np.int32), 1),
    ],
    "an operation whose result is a host array": [
        lambda x: blend(np.zeros(4, np.int32), 1),
        lambda x: blend(x, x, out=np.zeros(4, np.int32)),
        lambda x: blend.at(np.zeros(4, np.int32), [0], 1),
        lambda x: np.add(x, x, out=np.zeros(4, np.int32)),
        lambda x: gk.fuse(lambda a: a + 1)(np.zeros(4, np.int32)),
    ],
    "waiting for a device or a stream": [
        lambda x: gk.synchronize(),
        lambda x: gk.Stream().synchronize(),
        lambda x: cuda.stream().add_callback(print),
    ],
    "an event": [lambda x: gk.Event().record(), lambda x: gk.Stream().record()],
    "another capture": [lambda x: gk.capture().__enter__()],
}


@pytest.mark.parametrize("action", REFUSED)
def test_what_cannot_be_recorded_is_refused_with_its_line(target, action):
    x = numbers()
    with gk.capture() as graph:
        advance.forall(4)(x, 1)
        for attempt in REFUSED[action]:
            with pytest.raises(gk.DeviceError, match=f"{action}.* cannot be recorded") as caught:
                attempt(x)
            assert f'test_capture.py", line {attempt.__code__.co_firstlineno}' in str(caught.value)
    graph.launch()
    assert x.tolist() == advanced([1, 2, 3, 4], 1)


@on_the_cpu
def test_a_mask_is_refused_with_its_line(target):
    x = numbers()
    expected = r"(?s)size depends on values.*x\[x > 2\].*Use np.where"
    with gk.capture(), pytest.raises(gk.DeviceError, match=expected):
        x[x > 2]


def test_small_host_arrays_are_not_left_to_numpy():
    @gk.fuse
    def step(a):
        a += 1

    host = np.zeros(4)
    step(host)
    with gk.capture(), pytest.raises(gk.DeviceError, match="whose result is a host array"):
        step(host)
    assert host.tolist() == [1] * 4


@on_the_cpu
def test_a_ufuncs_shortcut_is_not_taken(target):
    host = np.zeros(4, np.int32)
    for _ in range(3):
        blend(host, 0, out=host)
    with gk.capture(), pytest.raises(gk.DeviceError, match="whose result is a host array"):
        blend(host, 1, out=host)


@pytest.mark.not_on("spir")
def test_exports_are_refused(target):
    x = numbers()
    with gk.capture():
        with pytest.raises(gk.DeviceError, match="handing a device array to another library"):
            x.__dlpack__()
        if x.device.is_gpu:
            with pytest.raises(gk.DeviceError, match="handing a device array to another library"):
                _ = x.__cuda_array_interface__


@on_the_cpu
def test_a_pytorch_operator_is_refused(target):
    torch = need_module("torch")

    @gk.torch.op("capture_test::twice")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    with gk.capture(), pytest.raises(gk.DeviceError, match=r"with torch\.cuda\.graph instead"):
        twice(torch.ones(2))


def test_a_second_device_is_refused(device):
    other = gk.device("cpu" if device.target == "sanitizer" else "sanitizer")
    x, y = numbers(), gk.zeros(4, np.int32, other)
    with gk.capture():
        advance.forall(4)(x, 1)
        with pytest.raises(gk.DeviceError, match=f"work on a second device, {other.target}"):
            advance.forall(4)(y, 1)
        with pytest.raises(gk.DeviceError, match="A graph has one device"):
            x[...] = y


def test_a_failure_is_raised_with_its_line_and_ends_the_replays(device):
    log, count, x = gk.zeros(3, np.int32), gk.zeros(1, np.int32), numbers()
    with gk.capture() as graph:
        append[1, 1](log, count)
        advance.forall(4)(x, 1)

    def launch_and_wait():
        graph.launch(10**30)
        gk.synchronize()

    with pytest.raises(IndexError, match="index 3 is out of bounds") as caught:
        launch_and_wait()
    assert caught.value.lineno == append.__wrapped__.__code__.co_firstlineno + 2
    assert (log.tolist(), count.tolist()) == ([1, 2, 3], [3])
    if not device.is_gpu:  # A GPU goes on with what it has been given.
        assert x.tolist() == advanced([1, 2, 3, 4], 1, 1, 1)
    count.fill(0)
    graph.launch(2)
    assert count.tolist() == [2]


@pytest.fixture
def interruptible():
    """A process that a shell starts in the background ignores Ctrl-C."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@posix
@on_the_cpu
def test_ctrl_c_stops_a_kernel_in_the_middle_of_a_replay(target, interruptible):
    @gk.kernel
    def count_for_ever(x):
        while gk.atomic.add(x, 0, 1) >= 0:
            pass

    count, after = gk.zeros(1, np.int64), numbers()
    with gk.capture() as graph:
        count_for_ever[1, 1](count)
        advance.forall(4)(after, 1)

    def interrupt():
        while not count.item():
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        graph.launch()
    assert after.tolist() == [1, 2, 3, 4]


@pytest.mark.not_on("ptx", "amdgpu")  # A stand-in's own Python would swallow the exception.
def test_another_thread_runs_during_a_replay_and_can_interrupt_it(target, interruptible):
    x, main = numbers(), threading.get_ident()
    with gk.capture() as graph:
        advance.forall(4)(x, 1)

    def interrupt():
        while replay.Replay.run.__code__ not in running(sys._current_frames()[main]):
            time.sleep(0.001)
        _thread.interrupt_main()

    def running(frame):
        return [frame.f_code, *running(frame.f_back)] if frame else []

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        graph.launch(10**30)
    x[...] = [1, 2, 3, 4]
    graph.launch()
    assert x.tolist() == advanced([1, 2, 3, 4], 1)


@pytest.mark.not_on("sanitizer")
def test_no_launch_of_a_replay_goes_through_python(device):
    if device.target == "spir":
        need_plans_for_drivers()
    x = numbers()
    with gk.capture() as graph:
        advance.forall(4)(x, 1)
    with mock.patch.object(replay, "run_program", None):
        graph.launch(300)
    assert x.tolist() == advanced([1, 2, 3, 4], *[1] * 300)


def test_other_threads_are_not_recorded_even_with_a_copy_of_the_context(target):
    x, y = numbers(), numbers()
    with gk.capture() as graph:
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(advance.forall(4), y, 1))
        thread.start()
        thread.join()
        advance.forall(4)(x, 2)
    context.run(advance.forall(4), y, 3)
    graph.launch()
    assert (x.tolist(), y.tolist()) == (advanced([1, 2, 3, 4], 2), advanced([1, 2, 3, 4], 1, 3))


def delayed(device):
    """Has a stand-in hold back all work until something waits for it."""
    if driver := standin.installed():
        return mock.patch.object(driver.schedulers[device.ordinal], "delays_all", True)
    return contextlib.nullcontext()


def test_a_replay_is_ordered_with_work_on_other_streams(device):
    x, streams = numbers(), [gk.Stream() for _ in range(3)]
    with gk.capture() as graph:
        advance[1, 4, streams[2]](x, 1)
        result = x + x
    with delayed(device):
        advance[1, 4, streams[0]](x, 2)
        graph.launch(2, streams[1])
        advance[1, 4, streams[0]](x, 3)
        graph.launch(stream=streams[2])
        advance[1, 4, streams[1]](result, 4)
        expected = advanced([1, 2, 3, 4], 2, 1, 1, 3, 1)
        assert result.tolist() == advanced([2 * each for each in expected], 4)
        assert x.tolist() == expected


@on_gpus
def test_a_gpu_gets_one_graph_which_may_use_cupys_arrays(device):
    import cupy

    with cupy.cuda.Device(device.ordinal):
        x = cupy.asarray(np.int32([1, 2, 3, 4]))
        with gk.capture() as graph:
            advance.forall(4)(x, 1)
            advance.forall(4)(x, 2)
        with mock.patch.object(replay, "_native_loop", None):
            graph.launch(2)
        assert x.get().tolist() == advanced([1, 2, 3, 4], 1, 2, 1, 2)

        stream = cupy.cuda.Stream(non_blocking=True)
        stream.begin_capture()
        graph.launch(300, stream)
        stream.end_capture().launch(stream)
        assert x.get(stream=stream).tolist() == advanced([1, 2, 3, 4], *[1, 2] * 302)


@on_gpus
def test_an_earlier_failure_waits_until_the_graph_is_launched(target):
    x, log, count = numbers(), gk.zeros(3, np.int32), numbers(3)
    append[1, 1](log, count)
    with gk.capture() as graph:
        advance.forall(4)(x, 1)
        x[:1] = 0
    gk.device().synchronize()
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        graph.launch()
    graph.launch()
    assert x.tolist() == [0, 7, 10, 13]


def test_an_exception_in_the_block_leaves_all_as_it_was(target):
    x, graph = numbers(), gk.capture()

    def record():
        with graph:
            advance.forall(4)(x, 1)
            raise KeyError

    with pytest.raises(KeyError):
        record()
    with pytest.raises(RuntimeError, match="its block ended with an exception"):
        graph.launch()
    advance.forall(4)(x, 2)
    assert x.tolist() == advanced([1, 2, 3, 4], 2)


@on_the_cpu
def test_a_fused_function_may_launch_a_graph_but_not_begin_one(target):
    x = numbers()
    with gk.capture() as graph:
        x += x

    @gk.fuse
    def around(a):
        a += 1
        before = a + 0
        graph.launch()
        return before, a + 0

    assert [each.tolist() for each in around(x)] == [[2, 3, 4, 5], [4, 6, 8, 10]]
    with pytest.raises(RuntimeError, match="call the function inside the capture"):
        gk.fuse(lambda a: gk.capture().__enter__())(x)


@on_the_cpu
def test_misuse_is_explained(target):
    with pytest.raises(RuntimeError, match="has not been recorded; write `with"):
        gk.capture().launch()
    with gk.capture() as empty, pytest.raises(RuntimeError, match="still being recorded"):
        empty.launch()
    empty.launch(5)
    assert repr(empty) == "<gpukern graph of 0 launches>"
    with pytest.raises(RuntimeError, match="recorded only once"), empty:
        pass
    with gk.capture() as graph:
        advance.forall(4)(numbers(), 1)
        with pytest.raises(gk.DeviceError, match="launching a graph cannot be recorded"):
            empty.launch()
    for repeat in 2.0, "2", None, True:
        with pytest.raises(TypeError, match=f"repeat must be an integer, not {repeat!r}"):
            graph.launch(repeat)
    with pytest.raises(ValueError, match="repeat must not be negative, and is -1"):
        graph.launch(-1)
    with pytest.raises(ValueError, match="the stream is on sanitizer"):
        graph.launch(stream=gk.Stream("sanitizer"))
    with pytest.raises(TypeError, match="cannot be copied or pickled"):
        copy.copy(graph)


@on_one_of_each_kind
def test_repeating_a_graph_that_rebinds_its_input_warns_once(target):
    x = numbers()
    with gk.capture() as graph:
        x = x + x
    graph.launch()
    with pytest.warns(UserWarning, match=r"(?s)x = x \+ x.*update in place") as caught:
        graph.launch()
    assert caught[0].filename == __file__
    graph.launch()
    assert x.tolist() == [2, 4, 6, 8]


@on_the_cpu
def test_rebinding_is_no_mistake_if_the_input_can_still_change(target):
    given = numbers()
    x, y = given[:], numbers()
    with gk.capture() as graph:
        x = x + x + np.int32([1, 1, 1, 1])
        old, y = y, y + y
        old[...] = y
        del old
    with warnings.catch_warnings(action="error"):
        graph.launch(2)
    assert (x.tolist(), y.tolist()) == ([3, 5, 7, 9], [4, 8, 12, 16])
