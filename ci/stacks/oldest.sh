# The oldest Python, and the oldest version of each dependency, that pyproject.toml allows.

set_up() {
    "$tools/bin/uv" venv --quiet --python "$tools/bin/python" "$stack/python"
    from_pypi --python "$stack/python/bin/python" --resolution lowest-direct
}

run_python() {
    "$stack/python/bin/python" "$@"
}
