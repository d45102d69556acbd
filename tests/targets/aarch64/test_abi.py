"""The assembly text, and how the code behaves among C's."""

import subprocess
from itertools import pairwise

import numpy as np
import pytest

import fmatic as fm
from fmatic.codegen.generate import generate
from fmatic.ir import ops
from fmatic.ir.core import Symbol, constant
from fmatic.ir.types import F32, F64, I8, I16, I32, I64, PTR
from fmatic.targets import lookup
from fmatic.targets.aarch64.assembler import image
from tests.harness import arm
from tests.harness.machine import building, generated, instructions
from tests.harness.needs import require_tool
from tests.harness.programs import assert_agrees, random_module
from tests.harness.running import compiled

ARM, APPLE = lookup("aarch64"), lookup("apple-m1")
ASSEMBLERS = {"aarch64-linux-gnu-as": [], "llvm-mc": ["-triple=aarch64", "-filetype=obj"]}
# The image's own layout.
LAYOUT = """SECTIONS {
    .all 0 : { *(.text) . = ALIGN(64); *(.data.rel.ro) *(.rodata) }
    /DISCARD/ : { *(.eh_frame) }
}"""


def run_tool(name, *arguments):
    done = subprocess.run([require_tool(name), *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize("assembler", ASSEMBLERS)
@pytest.mark.parametrize("seed", range(40, 44))
def test_assembled_text_is_the_image(assembler, seed, tmp_path):
    target = lookup(["aarch64", "neoverse-v2"][seed % 2])
    code = compiled(random_module(seed), target, "main", optimise=False).code
    unit, linked = tmp_path / "code.o", tmp_path / "code.bin"
    run_tool(
        assembler, *ASSEMBLERS[assembler], written(tmp_path / "a.s", code.assembly()), "-o", unit
    )
    options = [
        "--oformat=binary",
        "--no-relax",
        "-znorelro",
        "-e0",
        *[f"--defsym={n}=0" for n in code.imports],
    ]
    run_tool("ld.lld", "-T", written(tmp_path / "layout", LAYOUT), *options, unit, "-o", linked)
    assert linked.read_bytes()[: len(code.image)] == code.image


def calls_to(names):
    module, builder, (total,) = building([I64], [I64])
    for name in names:
        other, inner, (x,) = building([I64], [I64], name)
        inner.return_(inner.call(Symbol("x1"), [x], [I64])[0])
        module.add(other.functions[name])
        (total,) = builder.call(Symbol(name), [total], [I64])
    builder.return_(total)
    return module


@pytest.mark.parametrize("assembler", ASSEMBLERS)
def test_any_name_stays_a_name(assembler, tmp_path):
    names = ["x0", "sp", "lsl", "a b", "x; brk #0", "1st", "π", "a//b", "a:b"]
    text, unit = generate(calls_to(names), ARM, check=True).assembly(), tmp_path / "a.o"
    run_tool(assembler, *ASSEMBLERS[assembler], written(tmp_path / "a.s", text), "-o", unit)
    assert set(run_tool("llvm-nm", "-gj", unit).splitlines()) == {"f", "x1", *names}


def test_text_for_macos_links_as_a_library(tmp_path):
    text = compiled(random_module(40), APPLE, "main", optimise=False).code.assembly()
    assert "@PAGEOFF" in text
    unit, library = tmp_path / "a.o", tmp_path / "a.dylib"
    source = written(tmp_path / "a.s", text)
    run_tool("llvm-mc", "-triple=arm64-apple-macos11", "-filetype=obj", source, "-o", unit)
    platform = ["-arch", "arm64", "-platform_version", "macos", "11", "11"]
    run_tool("ld64.lld", *platform, "-dylib", "-undefined", "dynamic_lookup", unit, "-o", library)
    assert "_main" in run_tool("llvm-nm", "-gj", library).split()


@fm.kernel
def shifted(x, out):
    for i in range(len(x)):
        out[i] = x[i] * 0.3 + 0.7


def test_an_object_for_macos_is_mach_o(tmp_path):
    require_tool("clang")
    fm.compile(shifted, "f64[9]", "f64[9]", target=APPLE.name).save(tmp_path / "a.o")
    assert "Format: Mach-O arm64" in run_tool("llvm-readobj", tmp_path / "a.o")
    assert run_tool("llvm-nm", "-gj", tmp_path / "a.o").split() == ["_shifted"]


C_USER = r"""
#include "einsum.h"
#include "shifted.h"
double x[9] = {0, 1, 2, 3, 4, 5, 6, 7, 8}, y[9], z[3];

void _start(void) {
    shifted(x, y);
    einsum(x, x, z, 3);
    long right = y[0] == 0.7 && y[8] == 8 * 0.3 + 0.7 && z[0] == 5 && z[2] == 149;
    register long status asm("x0") = !right, call asm("x8") = 93;
    asm volatile("svc 0" : : "r"(status), "r"(call));
}
"""


@pytest.mark.parametrize(
    ("target", "cpu"), [("aarch64", "cortex-a53"), ("neoverse-n1",) * 2, ("neoverse-v2", "max")]
)
def test_a_c_program_links_saved_objects(target, cpu, tmp_path):
    require_tool("clang")
    require_tool("aarch64-linux-gnu-ld")
    for name, source, type in (("shifted", shifted, "f64[9]"), ("einsum", "ni,ni->n", "f64[n,3]")):
        made = fm.compile(source, type, type, target=target)
        for suffix in ("h", "o", "so"):
            made.save(tmp_path / f"{name}.{suffix}")
        assert run_tool("llvm-nm", "-Dj", tmp_path / f"{name}.so").split() == [name]
    options = ["--target=aarch64-linux-gnu", "-ffreestanding", "-ffp-contract=off", "-nostdlib"]
    sources = written(tmp_path / "user.c", C_USER), *tmp_path.glob("*.o")
    run_tool("clang", *options, "-static", *sources, "-o", tmp_path / "program")
    run_tool("qemu-aarch64", "-cpu", cpu, tmp_path / "program")


def test_apple_packs_stack_arguments():
    module, builder, params = building([I64] * 8 + [I8, I32, I16, I64])
    builder.call(Symbol("g"), params, [])
    builder.return_()
    lines = [line.strip() for line in generate(module, APPLE, check=True).assembly().splitlines()]
    for verb, base, start in (("ld", "x29", 16), ("st", "sp", 0)):
        found = [(x.split()[0], x[x.index("[") :]) for x in lines if x.startswith(f"{verb}r")]
        for ending, offset in (("b", 0), ("", 4), ("h", 8), ("", 16)):
            address = f"[{base}, #{start + offset}]".replace(", #0", "")
            assert (f"{verb}r{ending}", address) in found


C_SIDE = r"""
#define PARAMS(F) F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9)
#define DECLARE(n) long i##n, double d##n,
#define ADD(n) + (n + 1) * (i##n + 100 * d##n)
#define PASS(n) n, n + 0.5,
#define KEEP(n) register long x##n asm("x2" #n) = n; register double d##n asm("d1" #n) = n;
#define PIN(n) asm volatile("" : "+r"(x##n), "+w"(d##n));
#define KEPT(n) && x##n == n && d##n == n
#define SAVED(F) F(0) F(1) F(2) F(3) F(4) F(5)
double f(PARAMS(DECLARE) float last);

double callee(PARAMS(DECLARE) float last) {
    long *record = __builtin_frame_address(0);
    return (long)record % 16 || record[0] <= (long)record ? -1 : last PARAMS(ADD);
}

void _start(void) {
    SAVED(KEEP) SAVED(PIN)
    double result = f(PARAMS(PASS) 0.25f);
    SAVED(PIN)
    register long status asm("x0") = !(result == EXPECTED SAVED(KEPT)), call asm("x8") = 93;
    asm volatile("svc 0" : : "r"(status), "r"(call));
}
"""


@pytest.mark.parametrize("buffer", [0, 20000])
def test_a_c_program_calls_and_is_called(buffer, tmp_path):
    module, builder, params = building([I64, F64] * 10 + [F32], [F64])
    if buffer:
        builder.store(builder.buffer(buffer), params[0], buffer - 8)
    first, second = (builder.call(Symbol("callee"), params, [F64])[0] for _ in range(2))
    builder.return_(builder.apply(ops.FADD, first, second))
    text = generate(module, ARM, check=True).assembly()
    assert "stp x25, x26" in text
    assert "stp d14, d15" in text
    expected = 2 * (0.25 + sum((n + 1) * (101 * n + 50) for n in range(10)))
    sources = written(tmp_path / "f.s", text), written(tmp_path / "caller.c", C_SIDE)
    options = ["--target=aarch64-linux-gnu", "-O1", "-nostdlib", "-static", "-fuse-ld=lld"]
    run_tool("clang", *options, f"-DEXPECTED={expected}", *sources, "-o", tmp_path / "program")
    run_tool("qemu-aarch64", tmp_path / "program")
    rules = run_tool("llvm-dwarfdump", "--eh-frame", tmp_path / "program")
    assert "CFA=W29+16: W19=[CFA-32], W20=[CFA-24]" in rules


def test_a_large_frame_is_probed_and_reached():
    module, builder, (x,) = building([I64], [I64])
    buffer = builder.buffer(100_000)
    builder.store(buffer, x, 99_989)
    builder.return_(builder.load(I64, buffer, 99_989))
    run = generated(module, ARM)
    pairs = pairwise(instructions(run))
    steps = [(int(a.split("#")[1]), b) for a, b in pairs if a.startswith("sub sp, sp")]
    assert sum(step for step, _ in steps) >= 100_000
    assert all(step < 1024 or (step < 4096 and after == "str xzr, [sp]") for step, after in steps)
    assert run(7) == 7


@pytest.mark.parametrize("offset", [-(1 << 29), -70_001, -257, 255, 257, 32_769, (1 << 24) + 3])
def test_any_offset_is_reached(offset):
    module, builder, (x, _) = building([PTR, PTR])
    builder.store(
        x, builder.apply(ops.FMUL, builder.load(F64, x, offset), constant(F64, 3)), offset
    )
    builder.return_()
    data = np.array([2.0])
    generated(module, ARM)(data.ctypes.data - offset, data)
    assert data[0] == 6


@pytest.mark.parametrize("seed", range(3))
def test_branches_in_a_function_beyond_their_reach(seed, monkeypatch):
    monkeypatch.setattr(image, "_CONDITIONAL_REACH", 0)
    run = compiled(random_module(seed), ARM, "main", optimise=False)
    assert {line.split()[1] for line in instructions(run) if line.startswith("b.")} == {".+8"}
    assert_agrees(run, seed)


@pytest.mark.parametrize(("type", "expected"), [("i8", -56), ("u8", 200), ("u16", 200)])
def test_a_narrow_result_fills_its_register_as_apple_asks(type, expected):
    made = fm.compile(fm.kernel(lambda a, b: a + b), type, type, target=APPLE.name)
    hundred = (False, 0x7F0000 + 100)
    result, _ = arm.call(made.code, made.program.signature.name, [hundred, hundred], [])
    assert result % 2**32 == expected % 2**32
