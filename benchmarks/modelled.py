"""AArch64 without an Arm machine: llvm-mca's cycles for the instructions that a call really runs.

Each side runs under an emulator, which checks its answer and records its path. The model has no
caches and predicts every branch, so its figures are not timings.
"""

import re
import subprocess
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.lib.array_utils import byte_bounds

import fmatic as fm
from benchmarks.peers import C_PRELUDE, find_clang, find_tool
from benchmarks.problem import check
from benchmarks.results import Measure, Result
from fmatic.machine.code import MachineCode

CPU = "neoverse-n1"
FMA_PIPES = 2
FOOTPRINT = 24 << 10  # bytes: enough items for a steady state, and a path that is quick to model
TRIPS = 100
C_FLAGS = [f"-mcpu={CPU}", "-O3", "-ffast-math", "-ffixed-x18", "-ffreestanding"]

INNER_PEAK = Measure("FMA peak in the inner loop", lambda result: result.inner)


class Modelled(Result):
    """Times are in cycles. `inner` is the share of FMA peak in the block that runs the most."""

    inner = None

    def __str__(self):
        text = f"{self.name:<28} {self.fmatic:8,} cycles  {self.ratio(self.at_peak):4.0%} of peak"
        if self.inner:
            return f"{text}  {self.inner:4.0%} in the inner loop"
        return f"{text}  {self.ratio(self.peers['clang']):5.2f}× clang"


def _tool(name):
    path = find_tool(name)
    if path is None:
        raise SystemExit(f"the modelled rows need {name}")
    return path


def _output(command, text):
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def blocks_run(name, code, problem):
    """The text of each straight block that a call runs, in order."""
    from tests.harness import arm

    arrays, path = (*problem.inputs, problem.out), []
    problem.out.fill(np.nan)
    (entry,) = code.entries
    pointers = [(False, array.ctypes.data) for array in arrays]
    arm.call(code, entry, pointers, map(byte_bounds, arrays), path)
    check(name, problem.out, problem.formula(np, *problem.inputs))
    distinct = list(dict.fromkeys(path))
    data = " ".join(hex(byte) for start, size in distinct for byte in code.image[start:][:size])
    listing = _output([_tool("llvm-mc"), "--disassemble", "-triple=aarch64", f"-mcpu={CPU}"], data)
    lines = iter(re.findall(r"^\t[a-z].*\n", listing, re.MULTILINE))
    texts = {block: "".join(next(lines) for _ in range(block[1] // 4)) for block in distinct}
    # The emulator also ends a block at a page's edge, or when it grows long.
    return re.findall(r"(?s).*?\t(?:b|b\...|[ct]bn?z|ret)\b[^\n]*\n", "".join(map(texts.get, path)))


def cycles(text, iterations=1):
    options = ["-mtriple=aarch64", f"-mcpu={CPU}", f"-iterations={iterations}", "-all-views=false"]
    report = _output([_tool("llvm-mca"), *options, "-summary-view"], text)
    return int(re.search(r"Total Cycles: +(\d+)", report)[1])


def fmatic_code(problem):
    call = problem.fmatic()
    source = call.args[0] if call.function is fm.einsum else call.function
    return fm.compile(source, *problem.inputs, target=CPU, fastmath=True).code


def clang_code(source):
    from tests.harness import arm

    with TemporaryDirectory() as folder:
        script, image = Path(folder, "layout.ld"), Path(folder, "image")
        script.write_text(f"SECTIONS {{ . = {arm.TEXT}; .all : {{ *(.text*) *(.rodata*) }} }}")
        link = [
            "--target=aarch64-linux-gnu",
            "-nostdlib",
            "-static",
            "-fuse-ld=lld",
            f"-Wl,-T,{script}",
        ]
        link.append(f"-Wl,-T,{script},--oformat=binary,--build-id=none")
        text = C_PRELUDE.replace("#include <math.h>", "") + source
        _output([find_clang() or "clang", *C_FLAGS, *link, "-w", "-xc", "-", "-o", image], text)
        return MachineCode(image.read_bytes(), {"kernel": 0}, {}, (), str)


def _at_peak(problem):
    lanes = 16 // problem.out.real.itemsize
    return problem.flops / (2 * lanes * FMA_PIPES)


def model_beside_clang(row, record):
    """Clang gets the best of the natural loop orders, with constant shapes."""
    problem = row.build(FOOTPRINT)

    def total(side, code):
        return cycles("".join(blocks_run(f"{row.name}: {side}", code, problem)))

    def clang():
        return min(total("clang", clang_code(source)) for source in dict.fromkeys(problem.c))

    peers = {"clang": record.get(f"{row.name} clang for {CPU}", clang)}
    return Modelled(row.name, total("fmatic", fmatic_code(problem)), peers, _at_peak(problem))


def model_inner_loop(row):
    problem = row.build(0)
    blocks = blocks_run(row.name, fmatic_code(problem), problem)
    runs = Counter(blocks)
    busiest = max(runs, key=lambda block: runs[block] * len(block))
    products = len(re.findall(r"\tf(?:mla|mls|mul)\tv", busiest))
    result = Modelled(row.name, cycles("".join(blocks)), {}, _at_peak(problem))
    result.inner = TRIPS * products / FMA_PIPES / cycles(busiest, TRIPS)
    return result
