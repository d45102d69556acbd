"""The assembly text, and how the code behaves among C's."""

import ctypes
import subprocess
from itertools import pairwise

import pytest

from fmatic.codegen.generate import generate
from fmatic.ir import ops
from fmatic.ir.core import Symbol
from fmatic.ir.parser import parse_module
from fmatic.ir.types import F32, F64, I64
from fmatic.runtime.platform.host import can_run
from fmatic.targets import lookup
from tests.harness.machine import building, generated, instructions, tile
from tests.harness.needs import missing, require_tool
from tests.harness.programs import assert_agrees, random_module
from tests.harness.running import compiled

pytestmark = pytest.mark.x86

ASSEMBLERS = ["gcc", "clang"]


def linked(compiler, folder, target, **sources):
    if not can_run(lookup("avx2")):
        missing("this host cannot link x86-64 code")
    paths = [folder / name.replace("_", ".") for name in sources]
    for path, text in zip(paths, sources.values(), strict=True):
        path.write_text(text, encoding="utf-8")
    library = folder / "library.so"
    command = [require_tool(compiler), "-shared", "-fPIC", "-O1", "-o", library, *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    # Where the host lacks the instructions, that they assemble and link is all there is to see.
    return ctypes.CDLL(library) if can_run(target) else None


class Loaded:
    def __init__(self, library):
        self.library = library

    def address(self, name):
        return ctypes.cast(self.library[name], ctypes.c_void_p).value


@pytest.mark.parametrize("compiler", ASSEMBLERS)
@pytest.mark.parametrize("seed", [40, 41, 42])
def test_assembled_text_behaves_as_the_image(compiler, seed, target, tmp_path):
    run = compiled(random_module(seed), target, "main", optimise=False)
    if library := linked(compiler, tmp_path, target, code_s=run.code.assembly()):
        run._executable = Loaded(library)
        assert_agrees(run, seed)


@pytest.mark.parametrize("compiler", ASSEMBLERS)
def test_any_name_stays_a_name(compiler, tmp_path):
    names = ["rax", "byte", "offset", "and", "a b", "x; int3", "1st", "π", "a#b", "a:b", "$x"]
    module, builder, (total,) = building([I64], [I64])
    for number, name in enumerate(names):
        other, inner, (x,) = building([I64], [I64], name)
        inner.return_(inner.add(x, number))
        module.add(other.functions[name])
        (total,) = builder.call(Symbol(name), [total], [I64])
    builder.return_(total)
    target = lookup("avx2")
    library = linked(
        compiler, tmp_path, target, a_s=generate(module, target, check=True).assembly()
    )
    assert [library[name](0) for name in names] == list(range(len(names)))
    assert library.f(0) == sum(range(len(names)))


C_SIDE = r"""
#include <unwind.h>
#define PARAMS(F) F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9)
#define DECLARE(n) long i##n, double d##n,
#define ADD(n) + (n + 1) * (i##n + 100 * d##n)
#define PASS(n) n, n + 0.5,
double f(PARAMS(DECLARE) float last);
double caller(void);

static int reached_caller;
static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *unused) {
    if ((void *)_Unwind_GetRegionStart(context) == (void *)caller)
        reached_caller = _Unwind_GetGR(context, 3) == 11 && _Unwind_GetGR(context, 15) == 55;
    return _URC_NO_REASON;
}

double callee(PARAMS(DECLARE) float last) {
    _Unwind_Backtrace(visit, 0);
    return (long)__builtin_frame_address(0) % 16 ? -1 : last PARAMS(ADD);
}

double caller(void) {
    register long a asm("rbx") = 11, b asm("r12") = 22, c asm("r13") = 33;
    register long d asm("r14") = 44, e asm("r15") = 55;
    asm volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e));
    double result = f(PARAMS(PASS) 0.25f);
    asm volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e));
    return a == 11 && b == 22 && c == 33 && d == 44 && e == 55 && reached_caller ? result : -2;
}
"""


@pytest.mark.parametrize("buffer", [0, 20000])
def test_stack_arguments_saved_registers_alignment_and_unwinding(buffer, target, tmp_path):
    module, builder, params = building([I64, F64] * 10 + [F32], [F64])
    if buffer:
        builder.store(builder.buffer(buffer), params[0], buffer - 8)
    first, second = (builder.call(Symbol("callee"), params, [F64])[0] for _ in range(2))
    builder.return_(builder.apply(ops.FADD, first, second))
    text = generate(module, target, check=True).assembly()
    assert "push r15" in text
    if library := linked("gcc", tmp_path, target, f_s=text, caller_c=C_SIDE):
        library.caller.restype = ctypes.c_double
        assert library.caller() == 2 * (0.25 + sum((n + 1) * (101 * n + 50) for n in range(10)))


def test_a_large_frame_is_probed_page_by_page(target):
    source = """
    function @f(%x: i64) -> i64 {
      %b: ptr = buffer 30000
      store %b, %x
      %r: i64 = load %b
      return %r
    }"""
    run = generated(parse_module(source), target)
    lines = instructions(run)
    steps = [(int(a.split()[-1], 0), b) for a, b in pairwise(lines) if a.startswith("sub rsp")]
    assert sum(step for step, _ in steps) >= 30000
    assert all(step < 2048 or (step <= 4096 and "[rsp]" in after) for step, after in steps)
    assert run(7) == 7


def test_upper_halves_are_cleared_only_where_they_were_used(target):
    assert instructions(generated(tile(F32, 8, 2, 2), target)).count("vzeroupper") == 1
    assert "vzeroupper" not in instructions(generated(tile(F32, 4, 2, 2), target))
