# The newest Python.

set_up() {
    from_conda_forge "$stack/python" python=3.14 python-gil
    from_pypi --python "$stack/python/bin/python"
}

run_python() {
    "$stack/python/bin/python" "$@"
}
