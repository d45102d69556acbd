"""Calls x86-64 code under the Bochs emulator, which has AVX-512 whatever the host has.

The guest sees the host's pages at the host's addresses, but only those that a call is given.
"""

import atexit
import ctypes
import itertools
import mmap
import os
import struct
import sys
from functools import cache

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tests.harness.detours import with_detours
from tests.harness.needs import missing, require_module

PAGE = 4096
STACK_SIZE = 1 << 20
PRESENT_AND_WRITABLE = 3
INVALID_OPCODE, PAGE_FAULT = 6, 14
INTEGER_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
FLOAT_ARGUMENTS = 8
CALLEE_SAVED = {
    name: 0x5AFE_0000_0000 + n for n, name in enumerate(("rbx", "rbp", "r12", "r13", "r14", "r15"))
}
# Enables every vector register, then calls r11 and stops.
START = bytes.fromhex(
    "4989d2 4889c8 50"  # mov r10, rdx; mov rax, rcx; push rax
    "31c9 31d2 b8e7000000 0f01d1"  # xor ecx, ecx; xor edx, edx; mov eax, 0xE7; xsetbv
    "59 4c89d2 41ffd3"  # pop rcx; mov rdx, r10; call r11
    "0f0b"  # ud2
)
# All of the C library that the guest has. The heap's top is the word before `malloc`.
HEAP_TOP, HEAP_SIZE = 56, 16 << 20
LIBRARY = {
    # xor eax, eax; cmp rdi, HEAP_SIZE; jae 1f
    # lea rax, [rdi + 15]; and rax, -16; xadd [rip - 35], rax; 1: ret
    "malloc": (64, bytes.fromhex("31c0 4881ff00000001 7310 488d470f 4883e0f0 480fc105ddffffff c3")),
    "free": (128, bytes.fromhex("c3")),
    "abort": (144, bytes.fromhex("cc")),  # int3
    "fmatic.poll": (160, bytes.fromhex("31c0 c3")),  # xor eax, eax; ret
    # mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret
    "memset": (192, bytes.fromhex("4989f8 89f0 4889d1 f3aa 4c89c0 c3")),
    # mov rax, rdi; mov rcx, rdx; cmp rdi, rsi; jbe 1f
    # lea rdi, [rdi + rcx - 1]; lea rsi, [rsi + rcx - 1]; std; 1: rep movsb; cld; ret
    "memmove": (256, bytes.fromhex("4889f8 4889d1 4839f7 760b 488d7c0fff 488d740eff fd f3a4 fcc3")),
}
LIBRARY["memcpy"] = LIBRARY["memmove"]

# Bochs caches decoded code by physical address, so no frame is used twice.
_frames = itertools.count(1 << 20, PAGE)


class Fault(Exception):
    """The emulated code raised a CPU exception, or broke the calling convention."""


class _AddressSpace:
    """Four levels of page tables."""

    def __init__(self, bochs):
        self.memory = bochs.memory
        self.frames = []
        self.tables = {}
        self.root = self._table(4, 0)[1]

    def map(self, low, high):
        for page in range(low // PAGE, -(-high // PAGE)):
            entries, _ = self._table(1, page >> 9)
            if not entries[page & 511]:
                entries[page & 511] = self._frame(page * PAGE) | PRESENT_AND_WRITABLE

    def close(self):
        for frame in self.frames:
            self.memory.page_remove(frame)

    def _table(self, level, prefix):
        if (level, prefix) not in self.tables:
            entries = _pages(PAGE).view(np.uint64)
            frame = self._frame(entries.ctypes.data)
            self.tables[level, prefix] = entries, frame
            if level < 4:
                self._table(level + 1, prefix >> 9)[0][prefix & 511] = frame | PRESENT_AND_WRITABLE
        return self.tables[level, prefix]

    def _frame(self, host_address):
        self.frames.append(next(_frames))
        self.memory.page_insert(self.frames[-1], host_address)
        return self.frames[-1]


def call(code, name, arguments, ranges):
    """Calls a function of the `MachineCode` by the System V convention, and gives rax and xmm0.

    `arguments` are (is_float, bits) pairs, and `ranges` the (low, high) addresses that it may use.
    """
    bochs, machine = _machine()
    stack, heap = _pages(STACK_SIZE), _pages(HEAP_SIZE if code.imports else PAGE)
    text = _load(code, heap)
    space = _AddressSpace(bochs)
    try:
        for low, high in (*map(byte_bounds, (text, stack, heap)), *ranges):
            space.map(low, high)
        state = _long_mode(bochs, space.root)
        state.rip, state.r11 = text.ctypes.data, text.ctypes.data + PAGE + code.entries[name]
        _pass_arguments(bochs, state, stack, arguments)
        vector, final = _run(bochs, machine["session"], state)
    finally:
        space.close()
    offset = final.rip - text.ctypes.data
    if vector != INVALID_OPCODE or not len(START) - 2 <= offset <= len(START):
        cause = f"page fault on {final.cr2:#x}" if vector == PAGE_FAULT else f"exception {vector}"
        raise Fault(f"{cause} near offset {offset - PAGE:#x}")
    for register, value in {**CALLEE_SAVED, "rsp": state.rsp}.items():
        if getattr(final, register) != value:
            raise Fault(f"{register} was not preserved")
    return final.rax, final.zmm[0].q[0]


def _load(code, heap):
    """A page of our own code, then the image with its imports filled in."""
    image = with_detours(code.image)
    text = _pages(PAGE + len(image))
    for offset, data in ((0, START), *LIBRARY.values(), (PAGE, image)):
        text[offset : offset + len(data)] = np.frombuffer(data, np.uint8)
    struct.pack_into("<Q", text, HEAP_TOP, heap.ctypes.data)
    for symbol, slot in code.imports.items():
        if symbol not in LIBRARY:
            missing(f"emulated code cannot call {symbol}")
        struct.pack_into("<Q", text, PAGE + slot, text.ctypes.data + LIBRARY[symbol][0])
    return text


def _pages(size):
    return np.frombuffer(mmap.mmap(-1, size), np.uint8)


def _pass_arguments(bochs, state, stack, arguments):
    registers, vectors, stacked = list(INTEGER_ARGUMENTS), [], []
    for is_float, bits in arguments:
        if is_float and len(vectors) < FLOAT_ARGUMENTS:
            vectors.append(bits)
        elif not is_float and registers:
            setattr(state, registers.pop(0), bits)
        else:
            stacked.append(bits)
    zmm = state.zmm
    for register, bits in itertools.zip_longest(zmm, vectors, fillvalue=2**64 - 1):
        register.q = [bits] + [2**64 - 1] * 7  # NaN wherever nothing was passed
    state.zmm = zmm
    top = (stack.size - 8 * len(stacked)) & -16
    struct.pack_into(f"<{len(stacked)}Q", stack, top, *stacked)
    state.rsp = stack.ctypes.data + top
    for name, value in CALLEE_SAVED.items():
        setattr(state, name, value)


def _long_mode(bochs, page_tables):
    state = bochs.State()
    bochs.cpu.set_long_mode(state)
    state.cr3 = page_tables
    state.cr4 |= 1 << 9 | 1 << 10 | 1 << 18  # OSFXSR, OSXMMEXCPT, OSXSAVE
    state.rflags, state.mxcsr, state.mxcsr_mask, state.xcr0 = 2, 0x1F80, 0xFFFF, 0xE7
    for name in ("cs", "ds", "es", "ss", "fs", "gs"):
        segment = bochs.Segment()
        segment.present, segment.base, segment.limit = True, 0, 0xFFFF_FFFF
        segment.selector, segment.attr = (0x10, 0x209B) if name == "cs" else (0x18, 0xC093)
        setattr(state, name, segment)
    return state


def _run(bochs, session, state):
    """The first exception's vector, and the registers at that moment."""
    outcome = []

    def on_exception(session, _cpu, vector, _error_code):
        outcome.append((vector, session.cpu.state))
        session.stop()

    hook = bochs.Hook()
    hook.exception = on_exception
    session.cpu.state = state
    session.run([hook])
    return outcome[0]


@cache
def _machine():
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_LAZY)  # it names two symbols that older C libraries lack
    try:
        bochs = require_module("bochscpu")
    finally:
        sys.setdlopenflags(flags)
    for part in ("cpu", "memory"):
        require_module(f"bochscpu.{part}")
    machine = {"session": _session(bochs)}
    atexit.register(machine.clear)  # a session that outlives its module crashes Python
    return bochs, machine


def _session(bochs):
    """A CPU with the 16-bit float extensions too, which only Bochs' own settings can turn on."""
    find = ctypes.CDLL(bochs._bochscpu.__file__, os.RTLD_LAZY).sim_get_param_string
    find.restype = ctypes.c_void_p
    value = ctypes.c_void_p.from_address(find(b"cpu.add_features") + 0x70)
    features = ctypes.create_string_buffer(b"avx512bf16,avx_ne_convert")
    default, value.value = value.value, ctypes.addressof(features)
    try:
        return bochs.Session()
    finally:
        value.value = default
