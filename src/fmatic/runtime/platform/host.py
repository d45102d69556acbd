"""Which target's code this process runs."""

from __future__ import annotations

import os
import warnings
from dataclasses import replace
from functools import cache

from fmatic import targets
from fmatic.machine.target import Target
from fmatic.runtime.platform import cpuid
from fmatic.runtime.platform.cpuid import Processor

_FALLBACK = (
    "fmatic cannot compile for this machine ({}). `einsum` and `matmul` go to NumPy. Kernels run "
    "as plain Python, an item at a time, which can be hundreds of times slower than compiled code"
)


@cache
def processor() -> Processor:
    try:
        return cpuid.identify()
    except OSError:
        return Processor("a system that forbids executable memory")


def host_features() -> frozenset[str]:
    return processor().features


def can_run(target: Target) -> bool:
    host = processor()
    return target.architecture == host.architecture and target.cpu.features <= host.features


@cache
def host_target() -> Target | None:
    """`FMATIC_TARGET`, or the nearest model. None, after one warning, if there is none."""
    host = processor()
    name = os.environ.get("FMATIC_TARGET") or "native"
    if name != "native":
        chosen = targets.lookup(name)
        if not can_run(chosen):
            raise ValueError(f"FMATIC_TARGET is {name}, whose code this machine cannot run")
        return chosen
    nearest = None
    if host.architecture == "x86-64":
        nearest = targets.nearest_x86(host.vendor, host.family, host.model, host.features)
    elif host.architecture == "aarch64":
        nearest = targets.nearest_aarch64(host.family, host.model, host.features)
    if nearest is not None:
        return _with_own_caches(nearest, host)
    reason = "x86-64 without AVX2 and FMA" if host.architecture == "x86-64" else host.architecture
    warnings.warn(_FALLBACK.format(reason), RuntimeWarning, stacklevel=4)
    return None


def _with_own_caches(target: Target, host: Processor) -> Target:
    """One model stands for CPUs with caches of many sizes."""
    *caches, memory = target.cpu.levels
    if len(host.caches) != len(caches):
        return target
    *private, last = host.caches
    last = min(last, target.cpu.last_cache.capacity) if host.is_virtual else last
    sizes = *private, max(last, *private)
    own = [replace(level, capacity=size) for level, size in zip(caches, sizes, strict=True)]
    if own == caches:
        return target
    return replace(target, cpu=replace(target.cpu, levels=(*own, memory)))
