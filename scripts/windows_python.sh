#!/usr/bin/env bash
# Unpacks conda-forge's Python for Windows, with what the core tests use, into a folder. Writes
# FOLDER/wine, which runs a Windows program, and FOLDER/python. Needs Wine, MinGW and micromamba.
set -euo pipefail

mkdir -p "${1:?usage: windows_python.sh FOLDER [PIP]}"
folder=$(realpath "$1")
pip=${2:-pip}
version=3.11 # later ones abort in `_wmi` under Wine 8

micromamba create --quiet --yes --prefix "$folder/root" --platform win-64 \
    --override-channels --channel conda-forge "python=$version"
"$pip" install --quiet --no-warn-conflicts --upgrade --target "$folder/root/Lib/site-packages" \
    --only-binary :all: --python-version "$version" --platform win_amd64 \
    numpy jinja2 pytest colorama cloudpickle ml_dtypes wasmtime

# NumPy needs Microsoft's C library, and not Wine's. Python wants pipes for its standard streams.
cat >"$folder/wine" <<END
#!/usr/bin/env bash
set -o pipefail
export WINEPREFIX='$folder/prefix' WINEDEBUG=-all
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=;ucrtbase=n,b'
# The server and its services stay for the next program, and must not hold this one's pipe.
if wineserver -p20 &>/dev/null; then wine wineboot </dev/null &>/dev/null; fi
wine "\$@" </dev/null 2>&1 | cat
END
chmod +x "$folder/wine"
mkdir -p "$folder/prefix"
"$folder/wine" winecfg -v win10 >/dev/null

# Wasmtime asks for random bytes through a library that Wine 8 lacks.
x86_64-w64-mingw32-gcc -shared -x c - \
    -o "$folder/prefix/drive_c/windows/system32/bcryptprimitives.dll" <<END
char SystemFunction036(void *, unsigned long);
int ProcessPrng(void *bytes, unsigned long long count) { return SystemFunction036(bytes, count); }
END

cat >"$folder/python" <<END
#!/bin/sh
exec '$folder/wine' '$folder/root/python.exe' "\$@"
END
chmod +x "$folder/python"
