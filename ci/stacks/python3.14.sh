# The newest Python, and the newest JAX, which needs one.

tests+=(tests/jax/test_processes.py tests/jax/test_transformations.py)

set_up() {
    from_conda_forge "$stack/python" python=3.14 python-gil
    from_pypi --python "$stack/python/bin/python" jax
}

run_python() {
    "$stack/python/bin/python" "$@"
}
