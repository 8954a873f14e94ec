"""Kernels among forks and signals, and the size of the thread pool."""

import sys

import pytest

from gpukern import config
from tests.needs import posix
from tests.scripts import run_script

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

        @gk.kernel(target="cpu")
        def nest_of_short_loops(flags):
            for _ in range(50_000):
                for _ in range(50_000):
                    for _ in range(50_000):
                        gk.atomic.store(flags, 0, 1)

        loops = endless_inner_loop[1, 32], nest_of_short_loops[1, 32]
        for launch in (endless_grid[(2**30, 2**10), 32], *loops):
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
        "stopped " * 8 + "and so is Python\n"
    )


@posix
def test_ctrl_c_stops_a_chunk_of_short_loops_whose_bounds_are_loaded(tmp_path):
    source = """
        @gk.kernel(target="cpu")
        def row_sums(flags, bounds, values, out):
            i, total = gk.grid(1), 0.0
            flags[int(i == 2**18 - 1)] = 1  # the second is many seconds away, in the first chunk
            for k in range(bounds[i % 2], bounds[i % 2 + 2]):
                total += values[k]
            out[i % 2] = total

        flags, bounds = np.zeros(2, np.int32), np.int32([0, 1, 65_000, 65_001])
        when_started(flags, interrupt)
        try:
            row_sums[2**20, 256](flags, bounds, np.ones(65_001), np.zeros(2))
        except KeyboardInterrupt:
            print(flags[1])
    """
    assert run_script(tmp_path, TRIANGLE, WAIT, source).stdout == "0\n"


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
