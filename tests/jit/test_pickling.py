"""Kernels as pickles, and in the workers of `multiprocessing`."""

import pickle

import numpy as np
import pytest

import gpukern as gk
from tests.needs import posix
from tests.scripts import run_script


@gk.kernel
def add(a, amount):
    a[gk.grid(1)] += amount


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
