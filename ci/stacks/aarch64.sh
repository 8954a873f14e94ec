# Linux on AArch64, under QEMU, which shows nothing of Arm's weak memory order.

sample=60
tests+=(tests/drivers/test_host_code.py)

set_up() {
    from_debian qemu-user
    from_conda_forge "$stack/python" --platform linux-aarch64 python=3.11
    CONDA_OVERRIDE_LINUX=5.10 \
        from_conda_forge "$stack/system" --platform linux-aarch64 sysroot_linux-aarch64=2.28
    from_pypi --python "$tools/bin/python" --python-platform aarch64-manylinux_2_28 \
        --target "$stack/python/lib/python3.11/site-packages"
    # This script becomes `sys.executable`, so that child processes are emulated too.
    cat >"$stack/python/bin/emulated" <<'SCRIPT'
#!/bin/sh
prefix=${0%/bin/*}
exec qemu-aarch64 -cpu neoverse-n1 -L "$prefix/../system/aarch64-conda-linux-gnu/sysroot" \
    -E LD_LIBRARY_PATH="$prefix/lib" -U OPENBLAS_CORETYPE -0 "$0" "$prefix/bin/python3.11" "$@"
SCRIPT
    chmod +x "$stack/python/bin/emulated"
}

run_python() {
    "$stack/python/bin/emulated" "$@"
}
