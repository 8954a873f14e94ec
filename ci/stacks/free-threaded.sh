# Python without the global interpreter lock.

set_up() {
    from_conda_forge "$stack/python" python=3.14 python-freethreading
    from_pypi --python "$stack/python/bin/python"
}

run_python() {
    # Otherwise the first extension module that does not declare itself safe brings the lock back.
    PYTHON_GIL=0 "$stack/python/bin/python" "$@"
}
