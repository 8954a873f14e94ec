"""Kernels among threads, forks, signals and pickles, and over a long life."""

import concurrent.futures
import gc
import pickle
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import gpukern as gk
from gpukern import config
from gpukern.jit import versions
from tests.scripts import run_script

posix = pytest.mark.skipif(sys.platform == "win32", reason="fork and POSIX signals are missing")
linux = pytest.mark.skipif(sys.platform != "linux", reason="/proc and CPU affinity are missing")

TRIANGLE = """
    @gk.kernel(target="cpu")
    def triangle(out):
        i = gk.grid(1)
        for k in range(i % 50):
            out[i] += k

    def check():
        out = np.zeros(64 * 500, np.int64)
        triangle[500, 64](out)
        n = np.arange(out.size) % 50
        assert (out == n * (n - 1) // 2).all()
"""

WAIT = """
    import signal, threading, time

    @gk.kernel(target="cpu")
    def wait(flags):
        gk.atomic.store(flags, 0, 1)
        while gk.atomic.load(flags, 1) == 0:
            pass

    def when_started(flags, action):
        def watch():
            while not flags[0]:
                time.sleep(0.001)
            action()

        threading.Thread(target=watch).start()

    def interrupt():
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@gk.kernel
def add(a, amount):
    a[gk.grid(1)] += amount


@pytest.fixture
def builds(monkeypatch):
    """The signatures that are compiled during a test."""
    signatures, build = [], versions.build

    def counted(function, signature, *args, **kwargs):
        signatures.append(signature)
        return build(function, signature, *args, **kwargs)

    monkeypatch.setattr(versions, "build", counted)
    return signatures


def test_many_threads_share_one_compile(device, builds):
    kern, barrier = gk.kernel(add.__wrapped__), threading.Barrier(8)

    def launches(amount):
        a = np.zeros(256, np.int32)
        barrier.wait()
        with device:
            for _ in range(20):
                kern[4, 64](a, amount)
        return set(a.tolist())

    with concurrent.futures.ThreadPoolExecutor(8) as executor:
        assert list(executor.map(launches, range(8))) == [{20 * amount} for amount in range(8)]
    assert len(builds) == 1


def test_a_global_that_flips_compiles_once_a_value_and_one_that_drifts_warns(builds):
    scale = 0.5

    @gk.kernel(target="sanitizer")
    def read(out):
        out[0] = scale

    out = np.zeros(1)
    for step in range(20):
        scale = step % 2 + 0.5
        read[1, 1](out)
        assert out[0] == scale
    assert len(builds) == 2
    with pytest.warns(gk.PerformanceWarning, match="recompiled because 'scale' changes") as given:  # noqa: PT031
        for scale in range(10):
            read[1, 1](out)
            assert out[0] == scale
    assert len(given) == 1


def test_a_helper_that_is_reloaded_in_place():
    def helper(x, gain=2, *, offset=0):
        return x * gain + offset

    def edited(x, gain=2, *, offset=0):
        return x - gain + offset

    @gk.kernel(target="cpu")
    def run(out):
        out[0] = helper(3)

    out = np.zeros(1)
    changes = {"__defaults__": (5,), "__kwdefaults__": {"offset": 1}, "__code__": edited.__code__}
    for name, value in changes.items():
        for _ in range(3):
            run[1, 1](out)
        setattr(helper, name, value)
        run[1, 1](out)
        assert out[0] == helper(3)


def test_versions_of_one_signature_are_bounded(builds):
    @gk.kernel(target="cpu")
    def pick(a, b, c, d, out):
        i = gk.grid(1)
        for source in (a, b, c, d):
            if i < out[0]:
                out[1] += source[i]

    for case in range(32):
        sources = [np.ones(1 if case >> bit & 1 else 8, np.int64) for bit in range(4)]
        out = np.array([1, 0, 0, 0, 0, 0, 0, 0])
        pick[1, 8](*sources[:3], out if case >= 16 else sources[3], out)
        assert out[1] == 4
    assert len(builds) <= 5


@posix
def test_a_forked_child_launches_while_its_parent_does(tmp_path):
    source = """
        import threading, warnings
        from gpukern.targets.cpu.pool import the_pool
        warnings.simplefilter("ignore", DeprecationWarning)
        check(), check()
        threads, done = the_pool().threads, threading.Event()

        def keep_busy():
            while not done.is_set():
                check()
                gk.kernel(triangle.__wrapped__, target="cpu")[1, 1](np.zeros(1))

        threading.Thread(target=keep_busy).start()
        try:
            for _ in range(5):
                if os.fork() == 0:
                    check(), check()
                    triangle[1, 1](np.zeros(1, np.int32))
                    os._exit(the_pool().threads != threads)
                print(os.wait()[1], end="")
        finally:
            done.set()
    """
    assert run_script(tmp_path, TRIANGLE, source).stdout == "00000"


@posix
def test_ctrl_c_stops_a_launch_once_and_leaves_the_process_usable(tmp_path):
    source = """
        for grid in (1, 1, 1, 100, 100):
            flags = np.zeros(2, np.int32)
            when_started(flags, interrupt)
            try:
                wait[grid, 1](flags)
            except KeyboardInterrupt:
                print("stopped", end=" ")
            check()

        @gk.kernel(target="cpu")
        def endless_grid(flags):
            gk.atomic.store(flags, 0, 1)

        @gk.kernel(target="cpu")
        def endless_inner_loop(flags):
            for _ in range(flags.size):
                for _ in range(2**62):
                    gk.atomic.store(flags, 0, 1)

        for launch in (endless_grid[(2**30, 2**10), 32], endless_inner_loop[1, 32]):
            flags = np.zeros(2, np.int32)
            when_started(flags, interrupt)
            try:
                launch(flags)
            except KeyboardInterrupt:
                print("stopped", end=" ")
        try:
            interrupt()
            time.sleep(60)
        except KeyboardInterrupt:
            print("and so is Python")
    """
    assert run_script(tmp_path, TRIANGLE, WAIT, source).stdout == (
        "stopped " * 7 + "and so is Python\n"
    )


@posix
def test_a_handler_of_the_programs_own_lets_the_launch_finish(tmp_path):
    source = """
        signal.signal(signal.SIGINT, lambda *_: print("handled"))
        flags = np.zeros(2, np.int32)
        when_started(flags, lambda: (interrupt(), time.sleep(0.1), flags.fill(7)))
        wait[4, 1](flags)
        print(flags[1])
    """
    assert run_script(tmp_path, WAIT, source).stdout == "handled\n7\n"


@linux
@pytest.mark.parametrize(
    ("setting", "prepare"),
    [("1", ""), ("64", "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"), ("2", "")],
)
def test_the_size_of_the_pool(tmp_path, setting, prepare):
    source = """
        before = len(os.listdir("/proc/self/task"))
        check(), check()
        print(1 + len(os.listdir("/proc/self/task")) - before)
    """
    expected = min(2, config.thread_count()) if setting == "2" else 1
    result = run_script(tmp_path, prepare, TRIANGLE, source, GPUKERN_NUM_THREADS=setting)
    assert int(result.stdout) == expected


def test_a_bad_thread_count(monkeypatch):
    monkeypatch.setenv("GPUKERN_NUM_THREADS", "0")
    with pytest.raises(ValueError, match="GPUKERN_NUM_THREADS must be a positive integer, not '0'"):
        config.thread_count()


def test_an_importable_kernel_pickles_by_name():
    assert pickle.loads(pickle.dumps(add)) is add


def test_a_pickle_carries_source_helpers_and_options(tmp_path):
    sender = """
        import pickle
        from gpukern import threadIdx
        TABLE = np.array([10, 20])

        def inner(x):
            return x + TABLE[1]

        @gk.func
        def outer(x):
            return 2 * inner(x)

        def make(offset):
            @gk.kernel(default_float=np.float32, target="cpu")
            def kern(out, width: gk.Const = 3):
                out[threadIdx.x] = outer(threadIdx.x) + offset + width
                out[2] = threadIdx.y + 0.1
            return kern

        print(pickle.dumps(make(100)).hex())
        os.remove(__file__)
    """
    data = bytes.fromhex(run_script(tmp_path, sender).stdout)
    kern, out = pickle.loads(data), np.zeros(3)
    kern[1, 2](out)
    assert out.tolist() == [143, 145, float(np.float32(0.1))]
    assert pickle.loads(data) is kern


def test_a_pickle_of_another_format_or_python_is_refused():
    restore, (version, python, payload) = gk.kernel(lambda a: None).__reduce__()
    with pytest.raises(pickle.UnpicklingError, match=f"format {version + 1}, .* format {version}"):
        restore(version + 1, python, payload)
    with pytest.raises(pickle.UnpicklingError, match="with its bytecode by cpython-27"):
        restore(version, "cpython-27", payload)


@posix
def test_kernels_go_to_forked_and_spawned_workers(tmp_path):
    source = """
        import multiprocessing

        def work(kern):
            out = np.zeros(4, int)
            kern[1, 4](out)
            return out.tolist()

        if __name__ == "__main__":
            @gk.kernel(target="cpu")
            def squares(out):
                out[gk.grid(1)] = gk.grid(1) ** 2

            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(work, (squares,)))
    """
    assert run_script(tmp_path, source).stdout == "[0, 1, 4, 9]\n" * 2


@pytest.mark.only_on("cpu", "spir")
def test_a_dropped_kernel_frees_its_code_and_keeps_no_argument(target):
    kern, a = gk.kernel(add.__wrapped__), np.zeros(64, np.int32)
    for _ in range(3):
        kern[1, 64](a, 1)
    [[version]] = kern._versions._versions.values()
    program, array = weakref.ref(version.program), weakref.ref(a)
    del a
    assert array() is None
    del kern, version
    gk.synchronize()
    gc.collect()
    assert program() is None


def test_memory_is_flat_over_many_launches():
    a = np.zeros(4096, np.int32)

    def launches(count):
        for step in range(count):
            add[1 + step % 64, 64](a, step)
            add.forall(1 + step % 4096)(a, 1)
            if step % 50 == 0:
                add[1, 64](memoryview(a), 1)
                add[1, 64](gk.zeros(64 + step % 7, np.int32), 1)
        gc.collect()
        # Python's cache of attribute names, which is bounded, fills with strings that NumPy makes.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0]

    with gk.device("cpu"):
        launches(5000)
        tracemalloc.start()
        try:
            before, after = launches(5000), launches(20_000)
        finally:
            tracemalloc.stop()
    assert after - before < 10_000
