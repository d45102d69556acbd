"""Prints the x86 tables beside llvm-mca's models, and the host's table beside the clock.

    python scripts/check_x86_timings.py [--clock] [CPU...]

Each cell is latency/throughput, in cycles for one typical instruction of its kind. A star marks a
row that disagrees. Needs llvm-mca, or with --clock a C compiler and an idle machine.
"""

import argparse
import ctypes
import re
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from fmatic import targets
from fmatic.cli.timing import best_times
from fmatic.machine.cpu import Kind
from fmatic.runtime.platform.host import host_target
from fmatic.targets.x86.cpus import MODELS

# {d} is the result, {s} a source that may be an earlier result, and {c} a constant. {r} and {q}
# are the first two for integers.
# The float32 and float64 dividers differ, and the tables lie between them.
INSTRUCTIONS = [
    (Kind.FMA, "vfmadd231pd {d}, {s}, {c}"),
    (Kind.FADD, "vaddpd {d}, {s}, {c}"),
    (Kind.DIVIDE, "vdivps {d}, {s}, {c}"),
    (Kind.DIVIDE, "vdivpd {d}, {s}, {c}"),
    (Kind.SQRT, "vsqrtps {d}, {s}"),
    (Kind.SQRT, "vsqrtpd {d}, {s}"),
    (Kind.CONVERT, "vcvtdq2ps {d}, {s}"),
    (Kind.LOGIC, "vpaddd {d}, {s}, {c}"),
    (Kind.SHIFT, "vpslld {d}, {s}, 1"),
    (Kind.VECTOR_MULTIPLY, "vpmulld {d}, {s}, {c}"),
    (Kind.SHUFFLE, "vshufps {d}, {s}, {c}, 27"),
    (Kind.SHUFFLE, "vunpcklpd {d}, {s}, {c}"),
    (Kind.SHUFFLE, "vpermilps {d}, {s}, 27"),
    (Kind.PERMUTE, "vpermps {d}, {c}, {s}"),
    (Kind.PERMUTE, "vpermpd {d}, {s}, 27"),
    (Kind.PERMUTE_TWO, "vperm2f128 {d}, {s}, {c}, 33"),
    (Kind.PERMUTE_TWO, "vshuff64x2 {d}, {s}, {c}, 1"),
    (Kind.PERMUTE_TWO, "vpermt2pd {d}, {c}, {s}"),
    (Kind.LOAD, "vmovups {d}, [rsi]"),
    (Kind.LOAD, "vbroadcastsd {d}, qword ptr [rsi]"),
    (Kind.MASKED_LOAD, "vmaskmovps {d}, {c}, [rsi]"),
    (Kind.MASKED_LOAD, "vmovups {d}{{k1}}{{z}}, [rsi]"),
    (Kind.STORE, "vmovups [rsi+{at}], {c}"),
    (Kind.MASKED_STORE, "vmaskmovps [rsi+{at}], {c}, {c}"),
    (Kind.MASKED_STORE, "vmovups [rsi+{at}]{{k1}}, {c}"),
    (Kind.INTEGER, "add {r}, rdx"),
    (Kind.INTEGER_MULTIPLY, "imul {r}, {q}, 3"),
    (Kind.INTEGER_LOAD, "mov {r}, [rsi]"),
    (Kind.INTEGER_STORE, "mov [rsi+{word}], rdx"),
]
EVEX_ONLY = re.compile(r"k1|vshuff64|vpermt2")
VEX_ONLY = re.compile(r"vmaskmov|vperm2f128")
INTEGERS = ("rax", "rcx", "r8", "r9", "r10", "r11")
COPIES = 48
TOLERANCE = 1.3


def body(template, size, chained):
    """Copies of the instruction that each wait for the one before, or that do not."""
    bank = "y" if size == 32 else "z"
    return [
        template.format(
            d=f"{bank}mm{0 if chained else n % 12}",
            s=f"{bank}mm{0 if chained else 14}",
            c=f"{bank}mm15",
            r=INTEGERS[0 if chained else n % len(INTEGERS)],
            q=INTEGERS[0] if chained else "rdx",
            at=n % 8 * size,
            word=n % 8 * 8,
        )
        for n in range(COPIES)
    ]


def by_llvm(cpu, lines):
    cpu = "lunarlake" if cpu == "arrowlake" else cpu  # the same core, which LLVM models only there
    program = shutil.which("llvm-mca-22") or "llvm-mca"
    command = [program, "-mtriple=x86_64", f"-mcpu={cpu}", "-iterations=30", "-all-views=0"]
    text = "\n".join([".intel_syntax noprefix", *lines, ""])
    run = subprocess.run([*command, "-summary-view"], input=text, capture_output=True, text=True)
    run.check_returncode()
    return int(re.search(r"Total Cycles: +(\d+)", run.stdout)[1]) / 30 / len(lines)


def repeater(lines, evex):
    """Every vector register holds 1.0 as a float64, which is a normal number as float32 too."""
    bank = "z" if evex else "y"
    start = [f"vbroadcastsd {bank}mm{n}, qword ptr [rsi]" for n in range(16)]
    start += ["kxnorw k1, k1, k1"] * evex
    end = ["dec rdi", "jnz .Lagain", "vzeroupper", "ret", '.section .note.GNU-stack, ""']
    text = [".intel_syntax noprefix", ".globl probe", "probe:", *start, ".balign 64", ".Lagain:"]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "probe.so")
        command = ["cc", "-shared", "-nostdlib", "-x", "assembler", "-", "-o", library]
        subprocess.run(command, input="\n".join([*text, *lines, *end, ""]), text=True, check=True)
        probe = ctypes.CDLL(str(library)).probe
    data = (ctypes.c_double * 128)(*[1.0] * 128)

    def repeat(times):
        begun = time.perf_counter()
        probe(ctypes.c_int64(times), ctypes.c_void_p(ctypes.addressof(data) + 63 & -64))
        return time.perf_counter() - begun

    return repeat


def by_clock(target, lines):
    additions = body("add {r}, rdx", 32, chained=True)
    sides = {"clock": additions, "lines": lines}
    times = best_times({k: repeater(v, target.isa.evex) for k, v in sides.items()}, 0.01)
    return times["lines"] / times["clock"]


def compare(target, cycles):
    evex = target.isa.evex
    for kind, template in INSTRUCTIONS:
        if (VEX_ONLY if evex else EVEX_ONLY).search(template):
            continue
        for size in (32, 64) if evex and kind < Kind.INTEGER else (32,):
            timing = target.cpu.timing(kind, size)
            pairs = [(timing.cycles / len(timing.ports), cycles(body(template, size, False)))]
            if "[" not in template:
                pairs.insert(0, (timing.latency, cycles(body(template, size, True))))
            agrees = all(1 / TOLERANCE < ours / theirs < TOLERANCE for ours, theirs in pairs)
            ours, theirs = ("/".join(f"{x:.2f}" for x in side) for side in zip(*pairs, strict=True))
            name = f"{kind.name} {template.split()[0]} {size}"
            print(f"  {' ' if agrees else '*'} {name:<32} table {ours:>11}  found {theirs:>11}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cpus", nargs="*", default=[x for x in MODELS if not x.startswith("x86")])
    parser.add_argument("--clock", action="store_true", help="time this machine instead")
    options = parser.parse_args()
    for name in [host_target().name] if options.clock else options.cpus:
        print(name)
        target = targets.lookup(name)
        compare(target, partial(by_clock, target) if options.clock else partial(by_llvm, name))


if __name__ == "__main__":
    main()
