"""The targets, by the names that GCC and LLVM give them."""

from __future__ import annotations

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


def lookup(name: str) -> Target:
    """Always the same object for one target."""
    return _made(ALIASES.get(name, name))


def nearest_x86(vendor: str, family: int, model: int, features: Set[str]) -> Target | None:
    """The best model for what CPUID reports, or None if the CPU runs none of them."""
    name = x86.nearest(vendor, family, model, features)
    return lookup(name) if name else None


def nearest_aarch64(implementer: int, part: int, features: Set[str]) -> Target | None:
    """The same for what MIDR and the system report."""
    name = arm.nearest(implementer, part, features)
    return lookup(name) if name else None


@cache
def _made(name: str) -> Target:
    if name in x86.MODELS:
        return x86_family.x86_target(describe(name, x86.MODELS[name]))
    if name in arm.MODELS:
        return aarch64_family.arm_target(describe(name, arm.MODELS[name]))
    if name in GPUS:
        return ptx_family.ptx_target(name)
    known = ", ".join(["native", *NAMES, *ALIASES])
    raise ValueError(f"unknown target {name!r}; the targets are {known}")
