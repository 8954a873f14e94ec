# Mesa's OpenCL, rusticl, on its software device and with float64. It comes from Debian 13, so
# Python runs with that as its root.

stack=$stacks/rusticl
targets=spir-rusticl
demo_device=spir:0
tests+=(tests/targets/spir/test_faults.py)
export RUSTICL_ENABLE=llvmpipe RUSTICL_FEATURES=fp64

set_up() {
    from_debian mmdebstrap
    mmdebstrap --quiet --variant=extract --include=base-files,coreutils,mesa-opencl-icd \
        trixie "$stack/root" "$(debian_mirror)"
    rm -f "$stack/root/etc/OpenCL/vendors/mesa.icd" # Clover, which rusticl replaces
    "$tools/bin/uv" venv --quiet --python "$tools/bin/python" "$stack/python"
    from_pypi --python "$stack/python/bin/python"
}

run_python() {
    # shellcheck disable=SC2016
    unshare --mount bash -euc '
        root=$1
        for folder in /dev /proc /tmp "$2" "$PWD"; do
            mkdir -p "$root$folder"
            mount --rbind "$folder" "$root$folder"
        done
        exec chroot "$root" env --chdir="$PWD" "${@:3}"
    ' - "$stack/root" "$stacks" "$stack/python/bin/python" "$@"
}
