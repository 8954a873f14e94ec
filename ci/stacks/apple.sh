# What a Mac has, on Linux: PyOpenCL built for OpenCL 1.2, and a GPU with the limits of Apple's.
# The GPU is PoCL in the disguise of apple.c, so this shows nothing of Apple's own compiler.

targets=spir-source
demo_device=spir:0
sample=60
tests=(tests/integration/test_platform.py tests/jit/test_launcher.py)

set_up() {
    from_debian g++ cmake make ocl-icd-opencl-dev
    from_conda_forge "$stack/pocl" pocl-cpu=7
    "$tools/bin/uv" venv --quiet --python "$tools/bin/python" "$stack/python"
    from_pypi --python "$stack/python/bin/python"
    # The build type None leaves out optimisation, which would take minutes.
    "$tools/bin/uv" pip install --quiet --python "$stack/python/bin/python" --no-deps --reinstall \
        --no-binary pyopencl --config-settings cmake.build-type=None \
        --config-settings cmake.define.PYOPENCL_PRETEND_CL_VERSION=1.2 pyopencl
    "$stack/python/bin/python" -c 'import pyopencl; assert not hasattr(pyopencl, "SVM")'
}

run_python() {
    cc -shared -fPIC ci/stacks/apple.c -o "$stack/apple.so"
    LD_PRELOAD=$stack/apple.so OCL_ICD_VENDORS=$stack/pocl/etc/OpenCL/vendors \
        POCL_MAX_WORK_GROUP_SIZE=256 "$stack/python/bin/python" "$@"
}
