"""Code for Windows: its COFF assembly, its unwind data, and how it behaves among C's.

The programs run where FMATIC_TEST_WINE names a command for that, as `make test-windows` does.
"""

import os
import re
import subprocess

import pytest

import fmatic as fm
from fmatic.cli.main import main
from fmatic.codegen.generate import generate
from fmatic.ir import ops
from fmatic.ir.core import Symbol
from fmatic.ir.types import F32, F64, I64, PTR, vector
from fmatic.machine.code import FUNCTION_TABLE
from fmatic.runtime.platform.host import can_run
from fmatic.targets import lookup
from tests.cli import test_cc
from tests.harness.machine import building
from tests.harness.needs import require_module, require_tool
from tests.harness.programs import random_module
from tests.harness.running import compiled

CPUS = ["x86-64-v3", "x86-64-v4"]
COMPILERS = {
    "gcc": ["x86_64-w64-mingw32-gcc"],
    "clang": ["clang", "--target=x86_64-w64-mingw32", "-fms-extensions"],
}


def tool(name, *arguments, **options):
    done = subprocess.run([require_tool(name), *arguments], capture_output=True, **options)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def require_wine():
    return os.environ.get("FMATIC_TEST_WINE") or pytest.skip("`make test-windows` runs this")


def printed_by(compiler, cpu, folder, *sources):
    """What a program prints under Wine."""
    wine = require_wine()
    tool(*COMPILERS[compiler], "-O1", "-Wall", "-Werror", "-o", "main.exe", *sources, cwd=folder)
    if not can_run(lookup(cpu)):
        pytest.skip("it links, but this CPU cannot run it")
    done = subprocess.run([wine, "main.exe"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout.splitlines()[-1]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("seed", [40, 41, 42])
def test_the_images_unwind_data_is_what_an_assembler_makes(cpu, seed, tmp_path):
    code = compiled(random_module(seed), f"{cpu}-windows", "main", optimise=False).code
    (tmp_path / "f.s").write_text(code.assembly())
    tool("clang", "--target=x86_64-pc-windows-msvc", "-c", "f.s", "-o", "f.obj", cwd=tmp_path)
    dump = tool("llvm-readobj", "-x", ".xdata", "f.obj", cwd=tmp_path).decode()
    theirs = bytes.fromhex("".join(re.findall(r"^0x\w+ (.{35})", dump, re.MULTILINE)))
    table = memoryview(code.image[code.entries[FUNCTION_TABLE] :]).cast("I").tolist()
    assert code.entries["main"] in table[::3] and table[::3] == sorted(table[::3])
    for at in table[2::3]:
        assert code.image[at : at + 4 + 2 * code.image[at + 2]] in theirs


# `keeping(f, arguments)` calls `f` with eight words, and gives 0 if `f` kept the registers that it
# should. It sets xmm6 to xmm15 to their numbers, and the integer ones to 16 and up.
KEEPING = r"""
    .intel_syntax noprefix
    .globl keeping
    .seh_proc keeping
keeping:
    .irp r, rbx, rbp, rsi, rdi, r12, r13, r14, r15
    push \r
    .seh_pushreg \r
    .endr
    sub rsp, 232
    .seh_stackalloc 232
    .seh_endprologue
    mov r10, rcx
    mov r11, rdx
    .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movups [rsp + 16 * \n - 32], xmm\n
    mov eax, \n
    movd xmm\n, eax
    pshufd xmm\n, xmm\n, 0
    .endr
    .irp r, rbx, rbp, rsi, rdi, r12, r13, r14, r15
    inc rax
    mov \r, rax
    .endr
    .irp n, 32, 40, 48, 56
    mov rax, [r11 + \n]
    mov [rsp + \n], rax
    .endr
    mov rcx, [r11]
    mov rdx, [r11 + 8]
    mov r8, [r11 + 16]
    mov r9, [r11 + 24]
    call r10
    xor edx, edx
    mov eax, 15
    .irp r, rbx, rbp, rsi, rdi, r12, r13, r14, r15
    inc rax
    xor \r, rax
    or rdx, \r
    .endr
    .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    mov eax, \n
    movd xmm0, eax
    pshufd xmm0, xmm0, 0
    pcmpeqb xmm0, xmm\n
    pmovmskb eax, xmm0
    xor eax, 0xffff
    or rdx, rax
    movups xmm\n, [rsp + 16 * \n - 32]
    .endr
    mov rax, rdx
    add rsp, 232
    .irp r, r15, r14, r13, r12, rdi, rsi, rbp, rbx
    pop \r
    .endr
    ret
    .seh_endproc
"""
KEEPS = """
#include <stdint.h>
#include <stdio.h>
#include <windows.h>
int64_t keeping(void *function, int64_t *arguments);
"""

PRODUCT = """
#include "product.h"
enum { N = 5, S = 24 };
static double a[N][S][S], b[N][S][S], c[N][S][S];
int main(void) {
    for (int i = 0; i < N * S * S; i++)
        a[i / S / S][i / S % S][i % S] = i % 7, b[i / S / S][i / S % S][i % S] = i % 5 - 2;
    int64_t arguments[8] = {(int64_t)a, (int64_t)b, (int64_t)c, N};
    int ruined = keeping(einsum, arguments) != 0, wrong = 0;
    for (int n = 0; n < N; n++)
        for (int i = 0; i < S * S; i++) {
            double sum = 0;
            for (int j = 0; j < S; j++)
                sum += a[n][i / S][j] * b[n][j][i % S];
            wrong += sum != c[n][i / S][i % S];
        }
    printf("%d ruined, %d wrong\\n", ruined, wrong);
}
"""


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("file", ["product.s", "product.obj", "product.dll"])
def test_a_c_program_calls_a_kernel_and_keeps_every_saved_register(compiler, cpu, file, tmp_path):
    require_wine()
    code = fm.compile("nij,njk->nik", *["f64[n,24,24]"] * 2, target=f"{cpu}-windows")
    assert ".seh_savexmm" in code.asm
    for name in ("product.h", file):
        code.save(tmp_path / name)
    (tmp_path / "keeping.s").write_text(KEEPING)
    (tmp_path / "main.c").write_text(KEEPS + PRODUCT)
    assert printed_by(compiler, cpu, tmp_path, "main.c", "keeping.s", file) == "0 ruined, 0 wrong"


CALLED = r"""
#define PARAMS(F) F(0) F(1) F(2) F(3) F(4) F(5)
#define DECLARE(n) int64_t i##n, double d##n,
#define ADD(n) + (n + 1) * (i##n + 100 * d##n)
#define PASS(n) n, n + 0.5,
double f(PARAMS(DECLARE) float last);
void busy(float *), *_AddressOfReturnAddress(void);

double callee(PARAMS(DECLARE) float last) {
    double sum = last PARAMS(ADD);
#ifdef __clang__
    volatile int64_t *shadow = (int64_t *)_AddressOfReturnAddress() + 1;
#else
    volatile int64_t *shadow = __builtin_dwarf_cfa();
#endif
    shadow[0] = shadow[1] = shadow[2] = shadow[3] = -1;
    return (int64_t)shadow % 16 ? -1 : sum;
}

/* Unwinds as an exception would, as far as `keeping`, and looks at the registers there. */
static int unwound;
void look(void) {
    CONTEXT c;
    DWORD64 base, frame;
    void *data;
    RtlCaptureContext(&c);
    for (int depth = 0; depth < 2; depth++) {
        RUNTIME_FUNCTION *entry = RtlLookupFunctionEntry(c.Rip, &base, NULL);
        RtlVirtualUnwind(UNW_FLAG_NHANDLER, base, c.Rip, entry, &c, &data, &frame, NULL);
    }
    DWORD64 kept[] = {c.Rbx, c.Rbp, c.Rsi, c.Rdi, c.R12, c.R13, c.R14, c.R15};
    for (int n = 0; n < 8; n++)
        unwound += kept[n] == 16 + n;
    for (int n = 6; n < 16; n++)
        unwound += (&c.Xmm0)[n].High == n * 0x100000001;
}

int main(void) {
    static float data[1024];
    int ruined = keeping(busy, (int64_t[8]){(int64_t)data}) != 0;
    printf("%d ruined, %d unwound, %.2f\n", ruined, unwound, f(PARAMS(PASS) 0.25f));
}
"""


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("buffer", [0, 300_000])
def test_arguments_stack_probes_and_unwinding(compiler, cpu, buffer, tmp_path):
    module, builder, params = building([I64, F64] * 6 + [F32], [F64])
    first, second = (builder.call(Symbol("callee"), params, [F64])[0] for _ in range(2))
    builder.return_(builder.apply(ops.FADD, first, second))

    other, builder, (data,) = building([PTR], name="busy")
    if buffer:  # whose lowest byte lies far past the guard page
        builder.store(builder.buffer(buffer), data)
    types = [I64] * 12 + [vector(F32, 4)] * 12 + [vector(F32, 8)] * 2
    values = [builder.load(type, data, 32 * n) for n, type in enumerate(types)]
    builder.call(Symbol("look"), [])
    for n, value in enumerate(values):
        builder.store(data, value, 32 * n + 64)
    builder.return_()
    module.add(other.functions["busy"])

    text = generate(module, lookup(f"{cpu}-windows"), check=True).assembly()
    assert "push r15" in text and ".seh_savexmm xmm15" in text
    for name, source in {"f.s": text, "keeping.s": KEEPING, "main.c": KEEPS + CALLED}.items():
        (tmp_path / name).write_text(source)
    total = 2 * (0.25 + sum((n + 1) * (101 * n + 50) for n in range(6)))
    said = printed_by(compiler, cpu, tmp_path, "main.c", "keeping.s", "f.s")
    assert said == f"0 ruined, 18 unwound, {total:.2f}"


@pytest.mark.parametrize("compiler", COMPILERS)
def test_any_name_stays_a_name(compiler, tmp_path):
    names = ["rax", "byte", "a b", "x; int3", "1st", "π", "a#b", "a:b", "$x"]
    module, builder, (total,) = building([I64], [I64])
    for number, name in enumerate(names):
        other, inner, (x,) = building([I64], [I64], name)
        inner.return_(inner.add(x, number))
        module.add(other.functions[name])
        (total,) = builder.call(Symbol(name), [total], [I64])
    builder.return_(total)
    text = generate(module, lookup("avx2-windows"), check=True).assembly()
    (tmp_path / "f.s").write_text(text, encoding="utf-8")
    (tmp_path / "main.c").write_text(KEEPS + 'int f(int64_t); int main() { printf("%d", f(0)); }')
    assert printed_by(compiler, "avx2", tmp_path, "main.c", "f.s") == "36"


@pytest.fixture
def outcome_of(tmp_path, monkeypatch):
    """Builds a program from files for `fmatic cc` and files for clang, and runs it."""
    wine, flags = require_wine(), ["--target=x86_64-w64-mingw32", "-w"]
    require_module("llvmlite")
    monkeypatch.chdir(tmp_path)

    def outcome(level, ours, theirs, given=""):
        objects = [f"{number}.o" for number in range(len(theirs))]
        for source, made in zip(theirs, objects, strict=True):
            tool("clang", *flags, level, "-c", source, "-o", made)
        assert main(["cc", *flags, level, *ours, *objects, "-o", "main.exe"]) == 0
        (tmp_path / "given").write_text(given)
        return test_cc.outcome(wine, "cmd", "/c", "main.exe <given")[:2]

    return outcome


@pytest.mark.parametrize(("name", "level"), [("orbits.c", "-O2"), ("machine.c", "-O1")])
def test_a_whole_program_prints_what_clangs_build_does(name, level, outcome_of):
    sources, given = [str(test_cc.PROGRAMS / name)], test_cc.INPUTS[name]
    expected = outcome_of(level, [], sources, given)
    assert len(expected[1].splitlines()) > 6
    assert outcome_of(level, sources, [], given) == expected


@pytest.mark.parametrize(("ours", "theirs"), [("caller.c", "callees.c"), ("callees.c", "caller.c")])
def test_structs_vectors_and_variadic_calls_cross_to_clang(ours, theirs, outcome_of, tmp_path):
    (tmp_path / "caller.c").write_text(test_cc.TYPES + test_cc.CALLER)
    (tmp_path / "callees.c").write_text(test_cc.TYPES + test_cc.CALLEES)
    assert outcome_of("-O1", [ours], [theirs])[0] == 42


HOOKS = r"""
#include <stdio.h>
#include <windows.h>
__declspec(selectany) int once = 3;
__attribute__((constructor(RANK))) static void start(void) { printf("<%d ", RANK); }
__attribute__((destructor(RANK))) static void end(void) { printf("%d> ", RANK); }
"""
EXPORTS = r"""
__declspec(dllexport) int count = 4;
__declspec(dllexport) int twice(int x) { return 2 * x; }
"""
IMPORTS = r"""
int main(void) {
    HMODULE self = GetModuleHandle(0);
    int *count = (int *)GetProcAddress(self, "count");
    volatile __int128 big = (__int128)1e30 / *count;
    printf("%d %g ", ((int (*)(int))GetProcAddress(self, "twice"))(once), (double)big);
}
"""


def test_constructors_destructors_exports_and_wide_integers(outcome_of, tmp_path):
    (tmp_path / "a.c").write_text(HOOKS.replace("RANK", "2000") + IMPORTS)
    (tmp_path / "b.c").write_text(HOOKS.replace("RANK", "300") + EXPORTS)
    assert outcome_of("-O1", ["a.c", "b.c"], []) == (0, "<300 <2000 6 2.5e+29 2000> 300> ")
