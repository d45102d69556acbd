"""Asks the processor itself what it is. System files are often wrong in a virtual machine."""

from __future__ import annotations

import ctypes
import os
from typing import NamedTuple

from fmatic.runtime.platform.pages import Pages, c_library
from fmatic.targets.aarch64.cpus import M1_FEATURES, STANDARD_ABI


class Processor(NamedTuple):
    architecture: str
    features: frozenset[str] = frozenset()  # as LLVM names them, and enabled by the system
    vendor: str = ""
    family: int = 0  # on Arm, the implementer
    model: int = 0  # and the part number


# void cpuid(int leaf, int subleaf, int registers[4])
_CPUID = bytes.fromhex(
    "53 4989d0 89f8 89f1 0fa2"  # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    "5b c3"  # pop rbx; ret
)
_XGETBV = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret

_EAX, _EBX, _ECX, _EDX = range(4)
_OSXSAVE = 1 << 27
_YMM, _ZMM = 0x06, 0xE6  # the registers that the system must save, as bits of XCR0
_EXTENDED = 0x8000_0000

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
    "fp16fml": (_AT_HWCAP, 23),
    "bf16": (_AT_HWCAP2, 14),
}


def identify() -> Processor:
    """Raises `OSError` where the system forbids executable memory."""
    if os.name != "posix" or ctypes.sizeof(ctypes.c_void_p) != 8:
        return Processor("unsupported")
    system, _, _, _, machine = os.uname()
    if machine in ("x86_64", "amd64"):
        return _identify_x86()
    if machine == "aarch64" and system == "Linux":
        return _identify_aarch64()
    if machine == "arm64" and system == "Darwin":
        return Processor("aarch64", M1_FEATURES)  # every Mac has at least these
    return Processor(machine)


def _identify_x86() -> Processor:
    pages = Pages(_CPUID + _XGETBV)
    run = ctypes.CFUNCTYPE(None, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p)(pages.start)

    def ask(leaf: int, subleaf: int = 0) -> list[int]:
        registers = (ctypes.c_uint * 4)()
        run(leaf, subleaf, registers)
        return list(registers)

    # A virtual machine traps each question, so none is asked twice.
    last = {base: ask(base) for base in (0, _EXTENDED)}
    leaves = {
        (leaf, subleaf): ask(leaf, subleaf) if leaf <= last[leaf & _EXTENDED][_EAX] else [0] * 4
        for leaf, subleaf in {row[:2] for row in _X86_FEATURES.values()}
    }
    version, _, flags, _ = leaves[1, 0]
    saved = ctypes.CFUNCTYPE(ctypes.c_uint)(pages.start + len(_CPUID))() if flags & _OSXSAVE else 0
    features = frozenset(
        name
        for name, (leaf, subleaf, register, bit, state) in _X86_FEATURES.items()
        if leaves[leaf, subleaf][register] >> bit & 1 and saved & state == state
    )
    vendor = b"".join(last[0][register].to_bytes(4, "little") for register in (_EBX, _EDX, _ECX))
    family = (version >> 8 & 0xF) + (version >> 20 & 0xFF)
    model = (version >> 4 & 0xF) | (version >> 12 & 0xF0)
    return Processor("x86-64", features, vendor.decode("ascii", "replace"), family, model)


def _identify_aarch64() -> Processor:
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", c_library()))
    features = (
        name for name, (word, bit) in _AARCH64_FEATURES.items() if getauxval(word) >> bit & 1
    )
    midr = 0
    if getauxval(_AT_HWCAP) & _HWCAP_CPUID:
        pages = Pages(_MIDR)
        midr = ctypes.CFUNCTYPE(ctypes.c_uint)(pages.start)()
    implementer, part = midr >> 24, midr >> 4 & 0xFFF
    return Processor("aarch64", frozenset((STANDARD_ABI, *features)), "", implementer, part)
