"""The targets, by the names that GCC and LLVM give them.

An x86 name may end in `-windows` or `-linux`, for that system's calling convention and assembly.
Without either, it is for Windows on Windows, and for Linux elsewhere.
"""

from __future__ import annotations

import sys
from collections.abc import Set
from functools import cache
from typing import TYPE_CHECKING

from fmatic.late import Late
from fmatic.machine.target import Target
from fmatic.targets.aarch64 import cpus as arm
from fmatic.targets.models import describe
from fmatic.targets.x86 import cpus as x86

if TYPE_CHECKING:
    from fmatic.targets.aarch64 import target as aarch64_family
    from fmatic.targets.ptx import target as ptx_family
    from fmatic.targets.x86 import target as x86_family
else:
    aarch64_family = Late("fmatic.targets.aarch64.target")
    ptx_family = Late("fmatic.targets.ptx.target")
    x86_family = Late("fmatic.targets.x86.target")

CPUS = (*x86.MODELS, *arm.MODELS)
GPUS = ("sm_80", "sm_90")
NAMES = (*CPUS, *GPUS)
ALIASES = {"avx2": "x86-64-v3", "avx512": "x86-64-v4"}
_X86_SYSTEMS = {"-windows": x86.WINDOWS_ABI, "-linux": x86.SYSTEM_V_ABI}
_OWN_SYSTEM = "-windows" if sys.platform == "win32" else "-linux"


def lookup(name: str) -> Target:
    """Always the same object for one target."""
    system = next((suffix for suffix in _X86_SYSTEMS if name.endswith(suffix)), "")
    cpu = name.removesuffix(system)
    cpu = ALIASES.get(cpu, cpu)
    return _x86(cpu, system or _OWN_SYSTEM) if cpu in x86.MODELS else _made(name)


def nearest_x86(vendor: str, family: int, model: int, features: Set[str]) -> Target | None:
    """The best model for what CPUID reports, or None if the CPU runs none of them."""
    name = x86.nearest(vendor, family, model, features)
    return lookup(name) if name else None


def nearest_aarch64(implementer: int, part: int, features: Set[str]) -> Target | None:
    """The same for what MIDR and the system report."""
    name = arm.nearest(implementer, part, features)
    return lookup(name) if name else None


@cache
def _x86(cpu: str, system: str) -> Target:
    name = cpu if system == _OWN_SYSTEM == "-linux" else cpu + system
    return x86_family.x86_target(describe(name, x86.MODELS[cpu], _X86_SYSTEMS[system]))


@cache
def _made(name: str) -> Target:
    if name in arm.MODELS:
        return aarch64_family.arm_target(describe(name, arm.MODELS[name]))
    if name in GPUS:
        return ptx_family.ptx_target(name)
    known = ", ".join(["native", *NAMES, *ALIASES])
    systems = "An x86 one may end in -windows or -linux."
    raise ValueError(f"unknown target {name!r}; the targets are {known}. {systems}")
