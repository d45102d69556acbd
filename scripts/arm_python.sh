#!/usr/bin/env bash
# Unpacks Debian's arm64 CPython with NumPy and pytest into a folder, and writes FOLDER/python,
# which runs it under qemu-aarch64. Needs no root, and leaves the system's package lists alone.
set -euo pipefail

mkdir -p "${1:?usage: arm_python.sh FOLDER [PIP]}"
folder=$(realpath "$1")
pip=${2:-pip}
root=$folder/root

mkdir -p "$folder"/apt/{lists,archives}/partial "$root"
: >"$folder/apt/status"
apt=(
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Debug::NoLocking=1
    -o "APT::Sandbox::User=$(id -un)" -o "Dir::State::Lists=$folder/apt/lists"
    -o "Dir::State::status=$folder/apt/status" -o "Dir::Cache=$folder/apt"
)
# A third party's source may fail. Whatever matters then shows in the download.
"${apt[@]}" update || true
"${apt[@]}" install --download-only --yes --no-install-recommends python3 libstdc++6
for package in "$folder"/apt/archives/*.deb; do
    dpkg -x "$package" "$root"
done
[[ -e $root/lib ]] || ln -s usr/lib "$root/lib"

interpreter=$(realpath "$root/usr/bin/python3")
"$pip" install --quiet --no-warn-conflicts --no-compile --upgrade \
    --target "$root/usr/lib/python3/dist-packages" \
    --only-binary :all: --python-version "${interpreter##*python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    numpy ml_dtypes mpmath gmpy2 hypothesis pytest cloudpickle wasmtime

# Python takes `sys.executable` from its first argument, so its children come through here too.
# Compiling bytecode is slow under emulation, so it is always kept, and all in this folder.
cat >"$folder/python" <<END
#!/bin/sh
export PYTHONHOME='$root/usr' PYTHONPYCACHEPREFIX='$folder/bytecode' PYTHONDONTWRITEBYTECODE=
exec qemu-aarch64 -L '$root' -cpu "\${QEMU_CPU:-neoverse-n1}" -0 '$folder/python' '$interpreter' "\$@"
END
chmod +x "$folder/python"
# This machine's Python, if it is of the same version, makes most of that many times faster.
PYTHONPYCACHEPREFIX=$folder/bytecode python3 -m compileall -qq -x '/tests?/' \
    "$root"/usr/lib/python3* "$(realpath "$(dirname "$0")/../src")" || true
