# Windows' own Python and wheels, under Wine.

tests+=(tests/drivers/test_host_code.py)

export WINEPREFIX=$stack/wine WINEDEBUG=-all WINEPATH="Z:$stack/python/Library/bin"
# No .NET, browser or debugger; and Microsoft's C library, since Wine's lacks what NumPy needs.
export WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b;winedbg.exe=d"

set_up() {
    from_debian wine wine64
    from_conda_forge "$stack/python" --platform win-64 python=3.11
    from_pypi --python "$tools/bin/python" --python-platform x86_64-pc-windows-msvc \
        --target "$stack/python/Lib/site-packages"
    /usr/lib/wine/wine64 wineboot --init
}

run_python() {
    # Python cannot use a file or a terminal that Wine hands it, only pipes.
    true | /usr/lib/wine/wine64 "$stack/python/python.exe" "$@" 2>&1 | cat
}
