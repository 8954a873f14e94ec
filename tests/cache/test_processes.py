"""The disk cache between real processes."""

import json
import os
import platform
import shutil
import signal
import sys
from pathlib import Path

import pytest

import gpukern
from tests.scripts import run_script


@pytest.fixture
def run(tmp_path):
    """Runs a script on a copy of the package, whose files are in every key."""
    shutil.copytree(Path(gpukern.__file__).parent, tmp_path / "gpukern")
    cache = str(tmp_path / "cache")
    return lambda text: json.loads(run_script(tmp_path, text, GPUKERN_CACHE_DIR=cache).stdout)


def test_a_warm_process_needs_no_compiler_and_sees_an_edit_two_calls_deep(run, tmp_path):
    script = """
        import json
        sys.dont_write_bytecode = True
        from outer import outer

        @gk.kernel(target="cpu")
        def kern(a):
            a[gk.grid(1)] = outer(a[gk.grid(1)])

        a = np.ones(1 << 20, int)
        for _ in range(3):  # enough for the pool and the native launcher
            kern.forall(a.size)(a)
        heavy = "gpukern.frontend", "gpukern.ir.nodes", "llvmlite.binding"
        print(json.dumps([np.unique(a).tolist(), [name for name in heavy if name in sys.modules]]))
    """
    (tmp_path / "outer.py").write_text("import inner\ndef outer(x):\n    return inner.inner(x)\n")
    (tmp_path / "inner.py").write_text("def inner(x):\n    return 2 * x\n")
    values, imported = run(script)
    assert (values, len(imported)) == ([8], 3)
    has_loader = (sys.platform, platform.machine()) == ("linux", "x86_64")
    assert run(script) == [[8], [] if has_loader else ["llvmlite.binding"]]
    (tmp_path / "inner.py").write_text("def inner(x):\n    return 3 * x\n")
    assert run(script)[0] == [27]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="fork is missing")
def test_eight_processes_of_sixteen_threads_and_some_die_while_writing(run, tmp_path):
    script = """
        import concurrent.futures, json, signal
        import gpukern.pipeline, gpukern.targets.cpu.codegen  # once, for all the children

        def launch(k):
            @gk.kernel(target="cpu")
            def kern(a):
                a[gk.grid(1)] = k * gk.grid(1)

            kern[1, 8](a := np.zeros(8, int))
            return a.tolist() == list(range(0, 8 * k, k))

        def die_in_write(number):
            replace, writes = os.replace, iter(range(number + 1))

            def torn(draft, path):
                if next(writes) == number:
                    os.truncate(draft, os.path.getsize(draft) // 2)
                    if number % 2:  # as after a power cut, which can keep a name and lose the data
                        replace(draft, path)
                    os.kill(os.getpid(), signal.SIGKILL)
                replace(draft, path)

            os.replace = torn

        def start(number, dies):
            if pid := os.fork():
                return pid
            try:
                if dies:
                    die_in_write(number)
                # Three kernels are common to all, and the fourth makes sure that each one writes.
                with concurrent.futures.ThreadPoolExecutor(16) as executor:
                    os._exit(not all(executor.map(launch, [1, 2, 3, 10 + number] * 4)))
            finally:
                os._exit(2)

        def race(victims):
            children = [start(number, number < victims) for number in range(8)]
            return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children]

        print(json.dumps([race(victims=3), race(victims=0)]))
    """
    assert run(script) == [[-signal.SIGKILL] * 3 + [0] * 5, [0] * 8]
    assert list((tmp_path / "cache").glob("*/*.*")), "no draft was left, so nobody died writing"
