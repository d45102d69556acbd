"""Asks the processor itself what it is. System files are often wrong in a virtual machine."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache

from fmatic.ir.records import NamedTuple
from fmatic.runtime.platform.system import system
from fmatic.targets.aarch64.cpus import M1_FEATURES, STANDARD_ABI
from fmatic.targets.x86.cpus import SYSTEM_V_ABI, WINDOWS_ABI


class Processor(NamedTuple):
    architecture: str
    features: frozenset[str] = frozenset()  # as LLVM names them, and enabled by the system
    vendor: str = ""
    family: int = 0  # on Arm, the implementer
    model: int = 0  # and the part number
    caches: tuple[int, ...] = ()  # bytes of each level, nearest first, that one core can count on
    is_virtual: bool = False  # so that the last level may be shared with cores that it cannot see


Ask = Callable[[int, int], list[int]]  # CPUID: EAX to EDX for a leaf and a subleaf

# void cpuid(int registers[4]), after an instruction that moves the pointer to r8
_POINTER_TO_R8 = {SYSTEM_V_ABI: bytes.fromhex("4989f8"), WINDOWS_ABI: bytes.fromhex("4989c8")}
_CPUID = bytes.fromhex(
    "4989d9 418b00 418b4808 0fa2"  # mov r9, rbx; load eax and ecx from r8; cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    "4c89cb c3"  # mov rbx, r9; ret
)
_XGETBV = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret

_EAX, _EBX, _ECX, _EDX = range(4)
_OSXSAVE, _HYPERVISOR = 1 << 27, 1 << 31
_HYBRID, _CORE_TYPE_LEAF, _SMALL_CORE = 1 << 15, 0x1A, 0x20
_INSTRUCTION_CACHE = 2
_MOST_SHARERS = 16  # threads, whose part of a larger shared cache is all that one core counts on
_YMM, _ZMM = 0x06, 0xE6  # the registers that the system must save, as bits of XCR0
_EXTENDED = 0x8000_0000
_CACHE_LEAVES = {"AuthenticAMD": _EXTENDED + 0x1D, "GenuineIntel": 4}

# Each feature's leaf, subleaf, register and bit, and the state that it needs.
_X86_FEATURES = {
    "fma": (1, 0, _ECX, 12, _YMM),
    "popcnt": (1, 0, _ECX, 23, 0),
    "avx": (1, 0, _ECX, 28, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "bmi": (7, 0, _EBX, 3, 0),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "bmi2": (7, 0, _EBX, 8, 0),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512cd": (7, 0, _EBX, 28, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vbmi": (7, 0, _ECX, 1, _ZMM),
    "avx512vpopcntdq": (7, 0, _ECX, 14, _ZMM),
    "avx512fp16": (7, 0, _EDX, 23, _ZMM),
    "avx512bf16": (7, 1, _EAX, 5, _ZMM),
    "avxneconvert": (7, 1, _EDX, 5, _YMM),
    "lzcnt": (_EXTENDED + 1, 0, _ECX, 5, 0),
}

_AT_HWCAP, _AT_HWCAP2 = 16, 26
_HWCAP_CPUID = 1 << 11  # Linux answers for the identity registers
_MIDR = bytes.fromhex("000038d5 c0035fd6")  # mrs x0, MIDR_EL1; ret
# Each feature's word of the auxiliary vector, and its bit.
_AARCH64_FEATURES = {
    "neon": (_AT_HWCAP, 1),
    "lse": (_AT_HWCAP, 8),
    "fullfp16": (_AT_HWCAP, 10),
    "complxnum": (_AT_HWCAP, 14),
    "fp16fml": (_AT_HWCAP, 23),
    "bf16": (_AT_HWCAP2, 14),
}


def identify() -> Processor:
    """Raises `OSError` where the system forbids executable memory."""
    if os.name not in ("posix", "nt") or sys.maxsize < 1 << 32:
        return Processor("a 32-bit Python" if sys.maxsize < 1 << 32 else sys.platform)
    # Two at once, since a hardened program on macOS may be allowed only one.
    _probes = [system().map_code(b""), system().map_code(b"")]
    machine = system().machine
    if machine in ("x86_64", "amd64"):
        return _identify_x86()
    if machine == "aarch64" and sys.platform == "linux":
        return _identify_aarch64()
    if machine == "arm64" and sys.platform == "darwin":
        return Processor("aarch64", M1_FEATURES)  # every Mac has at least these
    return Processor(machine)


def _identify_x86() -> Processor:
    abi = WINDOWS_ABI if os.name == "nt" else SYSTEM_V_ABI
    code = system().map_code(_XGETBV + _POINTER_TO_R8[abi] + _CPUID)
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.start + len(_XGETBV))

    def ask(leaf: int, subleaf: int) -> list[int]:
        registers = (ctypes.c_uint * 4)(leaf, 0, subleaf)
        run(registers)
        return list(registers)

    return decode_x86(ask, ctypes.CFUNCTYPE(ctypes.c_uint)(code.start), abi)


def decode_x86(cpuid: Ask, xgetbv: Callable[[], int], abi: str) -> Processor:
    @cache  # a virtual machine traps each question
    def ask(leaf: int, subleaf: int) -> list[int]:
        first = leaf & _EXTENDED
        return cpuid(leaf, subleaf) if leaf == first or leaf <= ask(first, 0)[_EAX] else [0] * 4

    version, _, flags, _ = ask(1, 0)
    saved = xgetbv() if flags & _OSXSAVE else 0
    features = [
        name
        for name, (leaf, subleaf, register, bit, state) in _X86_FEATURES.items()
        if ask(leaf, subleaf)[register] >> bit & 1 and saved & state == state
    ]
    words = (ask(0, 0)[register].to_bytes(4, "little") for register in (_EBX, _EDX, _ECX))
    vendor = b"".join(words).decode("ascii", "replace")
    family = (version >> 8 & 0xF) + (version >> 20 & 0xFF)
    model = (version >> 4 & 0xF) | (version >> 12 & 0xF0)
    # Code is planned for the large cores, whose caches a small one cannot tell.
    is_small = ask(7, 0)[_EDX] & _HYBRID and ask(_CORE_TYPE_LEAF, 0)[_EAX] >> 24 == _SMALL_CORE
    caches = _caches(ask, _CACHE_LEAVES[vendor]) if vendor in _CACHE_LEAVES and not is_small else ()
    is_virtual = bool(flags & _HYPERVISOR)
    return Processor(
        "x86-64", frozenset((abi, *features)), vendor, family, model, caches, is_virtual
    )


def _caches(ask: Ask, leaf: int) -> tuple[int, ...]:
    """Each subleaf describes one cache, and each of its fields is one less than the number."""
    sizes = {}
    for subleaf in range(4):
        kind, geometry, sets, _ = ask(leaf, subleaf)
        if kind & 0x1F not in (0, _INSTRUCTION_CACHE):
            ways, partitions, line = geometry >> 22, geometry >> 12 & 0x3FF, geometry & 0xFFF
            size = (ways + 1) * (partitions + 1) * (line + 1) * (sets + 1)
            sharers = min((kind >> 14 & 0xFFF) + 1, os.cpu_count() or 1)
            sizes[kind >> 5 & 7] = size * _MOST_SHARERS // max(sharers, _MOST_SHARERS)
    return tuple(sizes[level] for level in sorted(sizes))


def _identify_aarch64() -> Processor:
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    features = (
        name for name, (word, bit) in _AARCH64_FEATURES.items() if getauxval(word) >> bit & 1
    )
    midr = 0
    if getauxval(_AT_HWCAP) & _HWCAP_CPUID:
        code = system().map_code(_MIDR)
        midr = ctypes.CFUNCTYPE(ctypes.c_uint)(code.start)()
    implementer, part = midr >> 24, midr >> 4 & 0xFFF
    return Processor("aarch64", frozenset((STANDARD_ABI, *features)), "", implementer, part)
