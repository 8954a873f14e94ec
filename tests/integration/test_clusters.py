"""Kernels from a script, on a Dask cluster of processes on loopback and under multiprocessing."""

import json
import multiprocessing

import pytest

from tests.needs import need_module
from tests.scripts import run_script

KERNELS = """
    import json
    WEIGHTS = np.array([1, -2, 3])

    class Negative(ValueError):
        pass

    def weigh(a, row, column):
        total = 0
        for k in range(3):
            total += WEIGHTS[k] * (a[row + k - 1, column] + a[row, column + k - 1])
        return total

    @gk.kernel
    def square(a, out):
        i, j = gk.grid(2)
        if a[i, j] < 0:
            raise Negative(f"{a[i, j]} is negative")
        out[i, j] = a[i, j] ** 2

    @gk.kernel
    def stencil(a, out):
        i, j = gk.grid(2)
        if 0 < i < a.shape[0] - 1 and 0 < j < a.shape[1] - 1:
            out[i, j] = weigh(a, i, j)

    def apply(block, kernel):
        out = np.zeros_like(block)
        kernel.forall(block.shape)(block, out)
        return out

    values = np.random.default_rng(0).integers(0, 1000, (50, 70))
    shifts = [np.roll(values, 1 - k, 0) + np.roll(values, 1 - k, 1) for k in range(3)]
    weighed = np.tensordot(WEIGHTS, shifts, 1)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """What one session on a cluster found. Starting one takes longer than all that it does."""
    need_module("distributed")
    script = """
        def apply_or_die(block, kernel, marker, block_id=None):
            if block_id == (2, 1) and not os.path.exists(marker):
                open(marker, "x").close()
                os._exit(1)
            return apply(block, kernel)

        def devices_used(kernel):
            assert np.array_equal(apply(values[:2], kernel), values[:2] ** 2)
            return sorted({device.target for device, _ in kernel._versions._versions})

        def kernels_received():
            from gpukern.jit import pickling

            return pickling._load.cache_info().currsize

        if __name__ == "__main__":
            import dask.array as da, distributed

            here, found = os.path.dirname(__file__), {}
            with (
                distributed.LocalCluster(
                    n_workers=2,
                    threads_per_worker=2,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    local_directory=here,
                    env={"GPUKERN_NUM_THREADS": "1"},
                ) as cluster,
                distributed.Client(cluster) as client,
            ):
                workers = list(client.run(os.getpid).items())
                for (address, _), name in zip(workers, ("cpu", "sanitizer")):
                    client.run(gk.use, name, workers=[address])
                found["devices"] = [
                    client.submit(devices_used, square, workers=address, pure=False).result()
                    for address, _ in workers
                ]
                client.run(gk.use, "cpu")

                x, meta = da.from_array(values, (12, 32)), values[:0, :0]
                result = x.map_blocks(apply, square, meta=meta).compute()
                found["blocks"] = np.array_equal(result, values**2)
                result = x.map_overlap(apply, 1, "periodic", kernel=stencil, meta=meta).compute()
                found["overlap"] = np.array_equal(result, weighed)
                twins = [x.map_blocks(apply, square, meta=meta) for _ in range(2)]
                found["same token"] = twins[0].name == twins[1].name
                found["threads"] = list(client.run(gk.config.thread_count).values())
                found["copies"] = max(client.run(kernels_received).values())
                try:
                    client.submit(apply, np.full((1, 1), -4), square).result()
                except gk.KernelError as error:
                    found["error"] = [isinstance(error, Negative), str(error), *error.__notes__]

                marker = os.path.join(here, "died")
                squares = x.map_blocks(apply_or_die, square, marker, meta=meta)
                found["after a death"] = np.array_equal(squares.compute(), values**2)
                alive = client.run(os.getpid).values()
                found["deaths"] = sum(pid not in alive for _, pid in workers)
            print(json.dumps(found))
    """
    return json.loads(run_script(tmp_path_factory.mktemp("dask"), KERNELS, script).stdout)


def test_map_blocks_and_map_overlap(cluster):
    assert cluster["blocks"] and cluster["overlap"] and cluster["same token"]


def test_each_worker_compiles_for_its_own_device(cluster):
    assert cluster["devices"] == [["cpu"], ["sanitizer"]]
    assert cluster["threads"] == [1, 1]


def test_tasks_share_a_kernel(cluster):
    # Thirty tasks ran two kernels. Dask's own round trips can change a pickle's bytes once.
    assert 2 <= cluster["copies"] <= 4


def test_a_failure_comes_back_with_its_class_and_line(cluster):
    has_class, message, note = cluster["error"]
    assert (has_class, message) == (True, "-4 is negative")
    assert "raise Negative(" in note


def test_a_worker_dies_midway(cluster):
    assert (cluster["after a death"], cluster["deaths"]) == (True, 1)


def test_pools_that_start_after_the_parent_has_launched(tmp_path):
    script = """
        def work(kernel):
            large = np.tile(values, (20, 20))  # enough for the pool of threads
            return [apply(large, kernel)[50:100, 70:140] for _ in range(3)][-1]

        if __name__ == "__main__":
            import multiprocessing

            work(stencil)
            for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    results = pool.map(work, [stencil, square] * 2, chunksize=1)
                    assert np.array_equal(results, [weighed, values**2] * 2)
                    try:
                        pool.apply(apply, (np.full((1, 1), -4), square))
                    except Negative as error:
                        print(method, error)
    """
    methods = {"fork", "spawn"} & set(multiprocessing.get_all_start_methods())
    output = run_script(tmp_path, KERNELS, script, GPUKERN_TARGET="cpu").stdout
    assert set(output.splitlines()) == {f"{method} -4 is negative" for method in methods}
