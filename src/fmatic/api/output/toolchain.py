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
from fmatic.targets.aarch64.cpus import APPLE_ABI

_MACHINES = {"x86-64": "x86_64", "aarch64": "aarch64"}


def assemble(assembly: str, target: Target, options: Sequence[str]) -> bytes:
    command = _compiler(target)
    with tempfile.TemporaryDirectory(prefix="fmatic-") as folder:
        source, product = Path(folder, "fmatic.s"), Path(folder, "fmatic.out")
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


def link(assembly: str, target: Target, *, imports: bool) -> bytes:
    """Code that calls nothing links without the target's C library, except for macOS."""
    libraries = "-lm" if imports or APPLE_ABI in target.cpu.features else "-nostdlib"
    return assemble(assembly, target, ["-shared", libraries])


def _clang() -> str:
    """Some systems have it only under a name with its version."""
    versioned = (
        path.name for at in os.get_exec_path() for path in Path(at).glob("clang-[0-9][0-9]")
    )
    return "clang" if shutil.which("clang") else max(versioned, default="clang")


def _compiler(target: Target) -> list[str]:
    machine = _MACHINES.get(target.architecture)
    if machine is None:
        raise ValueError(f"code for {target.name} cannot be made into an object or a library")
    if chosen := shlex.split(os.environ.get("CC", "")):
        return chosen
    if APPLE_ABI in target.cpu.features:
        host, candidates = ("darwin", "arm64"), [[_clang(), "--target=arm64-apple-macos11"]]
    else:
        host, triple = ("linux", machine), f"{machine}-linux-gnu"
        candidates = [[f"{triple}-gcc"], [_clang(), f"--target={triple}"]]
    if (sys.platform, platform.machine()) == host:
        candidates.insert(0, ["cc"])
    for command in candidates:
        if shutil.which(command[0]):
            return command
    wanted = " or ".join(f"`{command[0]}`" for command in candidates)
    raise OSError(f"this output needs a C compiler: install {wanted}, or set CC")
