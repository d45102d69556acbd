"""Calls AArch64 code under the Unicorn emulator, from a test process on any host.

The guest sees the host's pages at the host's addresses, but only those that a call is given.
"""

import mmap
import struct

import numpy as np

from tests.harness.needs import missing, require_module

PAGE = mmap.PAGESIZE
# The guest's own memory lies low, where the host has no arrays. Nothing is mapped between them.
TEXT, STACK, HEAP, LIBRARY = 0x1000_0000, 0x2000_0000, 0x3000_0000, 0x4000_0000
STACK_SIZE, HEAP_SIZE = 1 << 20, 16 << 20
REGISTER_ARGUMENTS = 8
BFCVTN, BFMLALB = 0x0EA1_6800, 0x2EC0_FC00
CALLEE_SAVED = [f"X{n}" for n in range(18, 30)] + [f"D{n}" for n in range(8, 16)]
# All of the C library that the guest has. The heap's top is the word at the start of the heap.
FUNCTIONS = {
    # lsr x1, x0, 24; cbz x1, 1f; mov x0, 0; ret
    # 1: mov x1, HEAP; add x2, x0, 15; and x2, x2, -16; ldaddal x2, x0, [x1]; ret
    "malloc": (
        64,
        "D358FC01 B4000061 D2800000 D65F03C0 D2A60001 91003C02 927CEC42 F8E20020 D65F03C0",
    ),
    "free": (128, "D65F03C0"),
    "abort": (144, "00000000"),  # udf 0
    "fmatic.poll": (160, "D2800000 D65F03C0"),  # mov x0, 0; ret
    # 1: cbz x2, 2f; sub x2, x2, 1; strb w1, [x0, x2]; b 1b; 2: ret
    "memset": (192, "B4000082 D1000442 38226801 17FFFFFD D65F03C0"),
    # cmp x0, x1; b.hi 2f; mov x3, x0
    # 1: cbz x2, 3f; sub x2, x2, 1; ldrb w4, [x1], 1; strb w4, [x3], 1; b 1b
    # 2: cbz x2, 3f; sub x2, x2, 1; ldrb w4, [x1, x2]; strb w4, [x0, x2]; b 2b; 3: ret
    "memmove": (
        256,
        "EB01001F 540000E8 AA0003E3 B4000142 D1000442 38401424 38001464 17FFFFFC "
        "B40000A2 D1000442 38626824 38226804 17FFFFFC D65F03C0",
    ),
}
FUNCTIONS["memcpy"] = FUNCTIONS["memmove"]


class Fault(Exception):
    """The code made a bad access, ran a bad instruction or broke the calling convention."""


def call(code, name, arguments, ranges, path=None):
    """Calls a function of the `MachineCode` by the procedure call standard, and gives x0 and d0.

    `arguments` are (is_float, bits) pairs, and `ranges` the (low, high) addresses that it may use.
    A list as `path` gets the offset and size of each straight block that runs.
    """
    unicorn = require_module("unicorn")
    names = unicorn.arm64_const
    machine = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
    machine.ctl_set_cpu_model(names.UC_CPU_ARM64_MAX)

    def number(register):
        return getattr(names, f"UC_ARM64_REG_{register}")

    _load(machine, code)
    if path is not None:
        machine.hook_add(unicorn.UC_HOOK_BLOCK, lambda _, at, n, __: path.append((at - TEXT, n)))
    machine.hook_add(unicorn.UC_HOOK_INTR, lambda *_: _step_over_bf16(machine, number))
    for low, high in _pages(ranges):
        machine.mem_map_ptr(low, high - low, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE, low)
    kept = {register: 0x5AFE_0000_0000 + n for n, register in enumerate(CALLEE_SAVED)}
    registers, kept["SP"] = _pass_arguments(machine, arguments)
    for register, value in {**kept, **registers, "X30": LIBRARY}.items():
        machine.reg_write(number(register), value)
    try:
        machine.emu_start(TEXT + code.entries[name], LIBRARY)
    except unicorn.UcError as error:
        raise Fault(f"{error} near offset {machine.reg_read(number('PC')) - TEXT:#x}") from None
    for register, value in kept.items():
        if machine.reg_read(number(register)) != value:
            raise Fault(f"{register} was not preserved")
    return machine.reg_read(number("X0")), machine.reg_read(number("D0"))


def _step_over_bf16(machine, number):
    """Does the work of the bf16 instructions, which Unicorn lacks. Anything else is a fault."""
    at = machine.reg_read(number("PC"))
    word = int.from_bytes(machine.mem_read(at, 4), "little")
    d, n, m = (
        np.frombuffer(machine.reg_read(number(f"Q{word >> x & 31}")).to_bytes(16, "little"), "u4")
        for x in (0, 5, 16)
    )
    with np.errstate(all="ignore"):
        if word >> 10 == BFCVTN >> 10:
            raised = np.where(np.isnan(n.view("f4")), n | 1 << 22, n + 0x7FFF + (n >> 16 & 1))
            result = (raised >> 16).astype("u2")
        elif word & 0xBFE0_FC00 == BFMLALB:  # a double holds the product, and rounds the sum finely
            a, b = ((x >> 16 * (word >> 30) << 16).view("f4").astype("f8") for x in (n, m))
            result = (a * b + d.view("f4")).astype("f4")
        else:
            raise Fault(f"an exception near offset {at - TEXT:#x}")
    machine.reg_write(number(f"Q{word & 31}"), int.from_bytes(result.tobytes(), "little"))
    machine.reg_write(number("PC"), at + 4)


def _load(machine, code):
    for start, size in ((TEXT, len(code.image)), (STACK, STACK_SIZE), (LIBRARY, PAGE)):
        machine.mem_map(start, size + -size % PAGE)
    machine.mem_write(TEXT, code.image)
    if code.imports:
        machine.mem_map(HEAP, HEAP_SIZE)
        machine.mem_write(HEAP, struct.pack("<Q", HEAP + 16))
    for symbol, slot in code.imports.items():
        if symbol not in FUNCTIONS:
            missing(f"emulated code cannot call {symbol}")
        offset, words = FUNCTIONS[symbol]
        machine.mem_write(LIBRARY + offset, b"".join(bytes.fromhex(w)[::-1] for w in words.split()))
        machine.mem_write(TEXT + slot, struct.pack("<Q", LIBRARY + offset))


def _pages(ranges):
    """Whole pages that cover the ranges, each once."""
    end = 0
    for low, high in sorted(ranges):
        start, end = max(low - low % PAGE, end), max(high + -high % PAGE, end)
        if start < end:
            yield start, end


def _pass_arguments(machine, arguments):
    """Gives the registers that hold some, and the stack pointer, above which lie the rest."""
    counts, registers, stacked = {"X": 0, "D": 0}, {}, []
    for is_float, bits in arguments:
        bank = "XD"[is_float]
        if counts[bank] < REGISTER_ARGUMENTS:
            registers[f"{bank}{counts[bank]}"] = bits
            counts[bank] += 1
        else:
            stacked.append(bits)
    top = STACK + STACK_SIZE - 16 * (len(stacked) // 2 + 1)
    machine.mem_write(top, struct.pack(f"<{len(stacked)}Q", *stacked))
    return registers, top
