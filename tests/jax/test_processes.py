"""What takes a process of its own: JAX's persistent cache, and a GIL that nobody can have."""

from tests.needs import need_module, posix
from tests.scripts import run_script

need_module("jax")
pytestmark = posix

PROGRAM = """
    assert "jax" not in sys.modules
    import ctypes, jax

    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))

    @gk.kernel
    def step(x, amount, out):
        i = gk.grid(1)
        out[i] = x[i] + amount * FACTOR

    FACTOR = int(os.environ["FACTOR"])

    @gk.jax.op
    def advance(x, amount):
        out = gk.empty_like(x)
        step.forall(x.shape)(x, amount, out)
        return out

    @jax.jit
    def steps(x, amounts):
        return jax.lax.scan(lambda c, amount: (advance(c, amount), None), x, amounts)[0]

    x, amounts = np.zeros(4, np.float32), np.ones(100_000, np.float32)
    print(np.asarray(steps(x, amounts))[0], any("cache_hits" in each for each in events))
"""

WITH_THE_GIL_HELD = """
    import time

    sys.setswitchinterval(1000)
    later = jax.jit(lambda a: 0 * (a @ a)[0, :4])  # JAX runs a cheap program at once, if it can.
    patience = time.monotonic() + 60
    while (result := steps(later(np.ones((256, 256), np.float32)), amounts)).is_ready():
        assert time.monotonic() < patience
    while not result.is_ready():
        assert time.monotonic() < patience
        ctypes.PyDLL(None).usleep(1000)  # which keeps the GIL
    print(result[0])
"""


def test_the_persistent_cache_serves_the_same_kernel_only_and_it_needs_no_gil(tmp_path):
    def run(factor, *more):
        cache = str(tmp_path / "cache")
        settings = {"FACTOR": factor, "JAX_COMPILATION_CACHE_DIR": cache}
        return run_script(tmp_path, PROGRAM, *more, **settings).stdout.split()

    assert run("1") == ["100000.0", "False"]
    assert run("2") == ["200000.0", "False"]
    assert run("1", WITH_THE_GIL_HELD) == ["100000.0", "True", "100000.0"]
