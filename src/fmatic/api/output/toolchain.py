"""Objects and shared libraries, which the system's C compiler makes from assembly."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fmatic.machine.target import Target
from fmatic.targets.aarch64.cpus import APPLE_ABI, STANDARD_ABI
from fmatic.targets.x86.cpus import SYSTEM_V_ABI, WINDOWS_ABI

# By calling convention: the host whose own `cc` will do, and the name of the toolchain elsewhere.
_TOOLCHAINS = {
    SYSTEM_V_ABI: (("linux", "x86_64"), "x86_64-linux-gnu"),
    WINDOWS_ABI: (("win32", "AMD64"), "x86_64-w64-mingw32"),
    STANDARD_ABI: (("linux", "aarch64"), "aarch64-linux-gnu"),
    APPLE_ABI: (("darwin", "arm64"), "arm64-apple-macos11"),
}


def assemble(
    assembly: str, target: Target, options: Sequence[str], name: str = "fmatic.o"
) -> bytes:
    command = _compiler(target)
    with tempfile.TemporaryDirectory(prefix="fmatic-") as folder:
        source, product = Path(folder, "fmatic.s"), Path(folder, "made", name)
        product.parent.mkdir()
        source.write_bytes(assembly.encode())
        done = subprocess.run(
            [*command, source, *options, "-o", product],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if done.returncode or not product.exists():
            said = done.stderr.decode(errors="replace").strip().splitlines()[:10]
            raise OSError("\n".join([f"`{shlex.join(command)}` failed", *said]))
        return product.read_bytes()


def link(assembly: str, target: Target, name: str, *, imports: bool) -> bytes:
    """Code that calls nothing links without the target's C library, if it is for Linux."""
    features = target.cpu.features
    is_bare = not imports and features.isdisjoint((APPLE_ABI, WINDOWS_ABI))
    libraries = "-nostdlib" if is_bare else "-lm"
    name = name if WINDOWS_ABI in features else "fmatic.so"
    return assemble(assembly, target, ["-shared", libraries], name)


def find_llvm_tool(name: str) -> str:
    """Some systems have it only under a name with its version."""
    found = (path.name for at in os.get_exec_path() for path in Path(at).glob(f"{name}-[0-9][0-9]"))
    return name if shutil.which(name) else max(found, default=name)


def _compiler(target: Target) -> list[str]:
    abi = next((abi for abi in _TOOLCHAINS if abi in target.cpu.features), None)
    if abi is None:
        raise ValueError(f"code for {target.name} cannot be made into an object or a library")
    if chosen := shlex.split(os.environ.get("CC", ""), posix=os.name != "nt"):
        return [word.strip('"') for word in chosen] if os.name == "nt" else chosen
    host, triple = _TOOLCHAINS[abi]
    candidates = [[f"{triple}-gcc"]] * (abi != APPLE_ABI) + [
        [find_llvm_tool("clang"), f"--target={triple}"]
    ]
    if (sys.platform, platform.machine()) == host:
        candidates.insert(0, ["cc"])
    for command in candidates:
        if shutil.which(command[0]):
            return command
    wanted = " or ".join(f"`{command[0]}`" for command in candidates)
    raise OSError(f"this output needs a C compiler: install {wanted}, or set CC")
