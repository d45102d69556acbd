"""Input at each limit of docs/limits.md compiles, and input far past it is refused at once."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import fmatic as fm
from fmatic.api.compile import resolve_target
from fmatic.api.compiled import Compiled
from fmatic.ir.parser import read_program
from tests.harness.needs import require_module
from tests.harness.random_kernels import from_text
from tests.stress.confinement import FULL_SIZE, GIB, MIB, capped, confined, only_at_full_size

PAGE = (Path(__file__).parents[2] / "docs/limits.md").read_text()
READERS = {".ll": "llvmlite", ".mlir": "xdsl", ".wat": "wasmtime", ".wasm": "wasmtime"}


class Limit(NamedTuple):
    stated: str  # as the page has it
    suffix: str
    write: Callable[[int], str | bytes]  # a function `f` of this size, which gives 1 for 1
    under: int
    over: int
    error: str
    is_slow: bool = False  # even to write and refuse


def python(*body):
    return "def f(x):\n" + "".join(f"    {line}\n" for line in body)


def python_loops(n):
    """Python itself refuses deeper indentation, so each few levels are a helper's."""
    helpers = [python("return x").replace("f(", "h0(")]
    for level in range(1, n // 10 + 1):
        tests = [" " * k + f"if x > -{k + level}:" for k in range(9)]
        body = python(*tests, " " * 9 + f"return h{level - 1}(x)", "return 0")
        helpers.append(body.replace("f(", f"h{level}(", 1))
    return "".join(helpers) + python(f"return h{n // 10}(x)")


def python_calls(n):
    helpers = "".join(f"def h{k + 1}(x): return h{k}(x)\n" for k in range(n - 1))
    return "def h0(x): return x\n" + helpers + python(f"return h{n - 1}(x)")


def ir(body):
    return f"function @f(%x: i64) -> i64 {{\n{body}\nreturn %x\n}}\n"


def ir_sizes(n):
    size = "(" * n + "1" + " + 0)" * n
    signature = f"signature @f(x: i64) -> (y: i64[{size}])"
    return f"{signature}\nfunction @f(%x: i64, %y: ptr) {{\nstore %y, %x\n}}\n"


def llvm(body, result="%x", before=""):
    return f"{before}\ndefine i64 @f(i64 %x) {{\n{body}\nret i64 {result}\n}}\n"


def llvm_chain(n):
    steps = "".join(f"%v{k + 1} = mul i64 %v{k}, %x\n" for k in range(n))
    return llvm("%v0 = freeze i64 %x\n" + steps, f"%v{n}")


def llvm_branches(n):
    inward = "".join(
        f"a{k}: %c{k} = icmp ne i64 %x, {k + 2}\nbr i1 %c{k}, label %a{k + 1}, label %b{k}\n"
        for k in range(n)
    )
    outward = "".join(
        f"b{k + 1}: store volatile i64 {k}, ptr %p\nbr label %b{k}\n" for k in range(n)
    )
    return llvm(f"%p = alloca i64\nbr label %a0\n{inward}a{n}: br label %b{n}\n{outward}b0:")


def llvm_value(type, take):
    body = f"%p = alloca {type}\nstore {type} zeroinitializer, ptr %p\nstore i64 %x, ptr %p\n"
    return llvm(f"{body}%v = load {type}, ptr %p\n%r = {take.format(type + ' %v')}", "%r")


def llvm_global(n):
    table = f"@g = constant [{n // 8} x i64] zeroinitializer"
    body = "%p = getelementptr i64, ptr @g, i64 %x\n%v = load i64, ptr %p\n%r = add i64 %v, %x"
    return llvm(body, "%r", table)


def mlir(body, result="%x", before=""):
    return f"{before}\nfunc.func @f(%x: i64) -> i64 {{\n{body}\nreturn {result} : i64\n}}\n"


def mlir_chains(n):
    """In functions of 50,000 operations."""
    steps = "".join(f"%{k + 1} = arith.muli %{k}, %x : i64\n" for k in range(49_999))
    function = mlir("%0 = arith.muli %x, %x : i64\n" + steps, "%49999")
    return function + "".join(function.replace("@f", f"@g{k}") for k in range(1, n // 50_000))


def mlir_branches(n):
    start = "%p = memref.alloca() : memref<i64>\n%c = arith.trunci %x : i64 to i1\n"
    body = "scf.if %c {\n" * n + "memref.store %x, %p[] : memref<i64>\n" + "}\n" * n
    return mlir(f"{start}{body}%r = memref.load %p[] : memref<i64>", "%r")


def mlir_vectors(shapes, operation):
    """`operation` makes `%r` of `%v0` and so on, which pass through memory so as not to fold."""
    lines = ["%o = arith.constant 0 : index", "%one = arith.index_cast %x : i64 to index"]
    for n, shape in enumerate(shapes):
        memref, corner = f"memref<{shape}xi64>", ", ".join(["%o"] * len(shape.split("x")))
        lines += [
            f"%m{n} = memref.alloc() : {memref}",
            f"linalg.fill ins(%x : i64) outs(%m{n} : {memref})",
            f"memref.store %x, %m{n}[{corner.replace('%o', '%one')}] : {memref}",
            f"%v{n} = vector.transfer_read %m{n}[{corner}], %x : {memref}, vector<{shape}xi64>",
        ]
    lines += [
        operation,
        f"vector.transfer_write %r, %m{n}[{corner}] : vector<{shape}xi64>, {memref}",
        f"%e = memref.load %m{n}[{corner.replace('%o', '%one')}] : {memref}",
        "%z = arith.andi %e, %x : i64",
    ]
    return mlir("\n".join(lines), "%z")


def mlir_lanes(n):
    return mlir_vectors([str(n)], f"%r = arith.muli %v0, %v0 : vector<{n}xi64>")


def mlir_terms(n):
    a, b, c = shapes = f"64x{n // 4096}", f"{n // 4096}x64", "64x64"
    maps = ", ".join(f"affine_map<(m, n, k) -> ({axes})>" for axes in ("m, k", "k, n", "m, n"))
    notes = f'{{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel", "reduction"]}}'
    types = f"vector<{a}xi64>, vector<{b}xi64> into vector<{c}xi64>"
    return mlir_vectors(shapes, f"%r = vector.contract {notes} %v0, %v1, %v2 : {types}")


def mlir_global(count, value):
    type = f"memref<{count}xi64>"
    body = f"%g = memref.get_global @g : {type}\n%i = arith.index_cast %x : i64 to index\n"
    body += f"%v = memref.load %g[%i] : {type}\n%r = arith.ori %v, %x : i64"
    return mlir(body, "%r", f"memref.global constant @g : {type} = {value}")


def wat(body, before=""):
    return f'(module {before} (func (export "f") (param i64) (result i64) {body}))'


def wat_merges(n):
    """A thousand locals that may change before each of many ways out of a block."""
    changes = "".join(f"(local.set {k + 1} (local.get 0))" for k in range(1000))
    exits = "".join(
        f"(br_if 0 (i64.eq (local.get 0) (i64.const {k + 2})))" for k in range(n // 1000)
    )
    uses = "".join(f"(local.get {k + 1}) (i64.mul)" for k in range(1000))
    return wat(f"(local{' i64' * 1000}) (block {exits} {changes}) (local.get 0) {uses}")


def padded(text, comment):
    def write(size):
        line = comment + "x" * 999 + "\n"
        return text + line * ((size - len(text)) // len(line))

    return write


LIMITS = {
    "kernel steps": Limit(
        "500,000",
        ".py",
        lambda n: python("y = x", *["y = y * x"] * (n // 4), "return y"),
        499_000,
        600_000,
        "too (large|long)|500,000",
        True,
    ),
    "kernel nesting": Limit("100", ".py", python_loops, 99, 300, "nested over 100"),
    "kernel calls": Limit("32", ".py", python_calls, 31, 1000, "nested over 32"),
    "kernel items": Limit(
        "4,096",
        ".py",
        lambda n: python(f"return [x * k for k in tuple(range({n}))][1]"),
        4096,
        10**12,
        "at most 4096",
    ),
    "IR file": Limit("16 MiB", ".fm", padded(ir(""), "#"), 16 * MIB, 64 * MIB, "at most 16 MiB"),
    "IR nesting": Limit(
        "64",
        ".fm",
        lambda n: ir("".join(f"for %x (%i{k}: i64) {{\n" for k in range(n)) + "}\n" * n),
        63,
        100_000,
        "at most 64 deep",
    ),
    "IR sizes": Limit("32", ".fm", ir_sizes, 32, 100_000, "at most 32 deep"),
    "IR lanes": Limit(
        "256", ".fm", lambda n: ir(f"%v: i64x{n} = splat %x"), 256, 10**9, "at most 256 lanes"
    ),
    "LLVM file": Limit(
        "64 MiB", ".ll", padded(llvm(""), ";"), 64 * MIB, 128 * MIB, "larger than 64 MiB", True
    ),
    "LLVM global": Limit("64 MiB", ".ll", llvm_global, 64 * MIB, 2**50, "at most 64 MiB", True),
    "LLVM lines": Limit(
        "500,000", ".ll", llvm_chain, 499_990, 1_000_000, "more than 500,000", True
    ),
    "LLVM branches": Limit("64", ".ll", llvm_branches, 31, 500, "more than 64 deep"),
    "LLVM types": Limit(
        "64",
        ".ll",
        lambda n: llvm(f"%p = alloca {'[1 x ' * n}i8{']' * n}"),
        62,
        100_000,
        "more than 64 deep",
    ),
    "LLVM lanes": Limit(
        "256",
        ".ll",
        lambda n: llvm_value(f"<{n} x i64>", "extractelement {}, i32 0"),
        256,
        2**24,
        "at most 256 lanes",
    ),
    "LLVM parts": Limit(
        "4,096",
        ".ll",
        lambda n: llvm_value(f"[{n} x i64]", "extractvalue {}, 0"),
        4096,
        2**30,
        "more than 4096 parts",
    ),
    "MLIR file": Limit(
        "64 MiB", ".mlir", padded(mlir(""), "//"), 64 * MIB, 128 * MIB, "larger than 64 MiB", True
    ),
    "MLIR global": Limit(
        "256 MiB",
        ".mlir",
        lambda n: mlir_global(n // 8, "uninitialized"),
        256 * MIB,
        2**50,
        "at most 256 MiB",
        True,
    ),
    "MLIR constant": Limit(
        "16,777,216",
        ".mlir",
        lambda n: mlir_global(n, "dense<1>"),
        2**24,
        2**47,
        "at most 16,777,216",
        True,
    ),
    "MLIR operations": Limit(
        "1,000,000", ".mlir", mlir_chains, 1_000_000, 1_700_000, "over 1,000,000", True
    ),
    "MLIR nesting": Limit("64", ".mlir", mlir_branches, 62, 100_000, "more than 64 deep"),
    "MLIR lanes": Limit("65,536", ".mlir", mlir_lanes, 65_536, 2**40, "65,?536", True),
    "MLIR terms": Limit("262,144", ".mlir", mlir_terms, 262_144, 2**22, "over 262,144", True),
    "Wasm file": Limit(
        "64 MiB",
        ".wat",
        padded(wat("(local.get 0)"), ";;"),
        64 * MIB,
        128 * MIB,
        "larger than 64 MiB",
        True,
    ),
    "Wasm nesting": Limit(
        "128",
        ".wat",
        lambda n: wat(
            "local.get 0 i32.wrap_i64 if " * n + "i64.const 1 return " + "end " * n + "i64.const 0"
        ),
        127,
        100_000,
        "more than 128 deep",
    ),
    "Wasm instructions": Limit(
        "200,000",
        ".wat",
        lambda n: wat("local.get 0" + " local.get 0 i64.mul" * (n // 2)),
        199_990,
        2_000_000,
        "more than 200,000",
        True,
    ),
    "Wasm merges": Limit(
        "2,000,000", ".wat", wat_merges, 1_990_000, 20_000_000, "more than 2,000,000", True
    ),
}


def prepared(limit, size, folder):
    """A function that compiles the input and calls it."""
    text = limit.write(size)
    if limit.suffix == ".py":
        kernel = fm.kernel(from_text(text))
        return lambda: kernel(1)
    path = folder / f"input{limit.suffix}"
    path.write_text(text)
    if limit.suffix == ".fm":
        return lambda: Compiled(read_program(path), resolve_target(None))(1)
    return lambda: fm.load(path)["f"](1)


@pytest.fixture(params=LIMITS)
def limit(request):
    found = LIMITS[request.param]
    if found.is_slow and not FULL_SIZE:
        pytest.skip("`make stress` runs this")
    if found.suffix in READERS:
        require_module(READERS[found.suffix])
    return found


@only_at_full_size
@confined
def test_just_under(limit, tmp_path):
    run = prepared(limit, limit.under, tmp_path)
    with capped(6 * GIB, seconds=240):
        assert run() == 1


@confined
def test_far_over(limit, tmp_path):
    run = prepared(limit, limit.over, tmp_path)
    with capped(GIB, seconds=15), pytest.raises(fm.CompileError, match=limit.error):
        run()


def test_the_page_states_these_limits():
    rows = re.findall(r"^\| (\w+) \|.*\| ([\d,]+(?: MiB)?) \|$", PAGE, re.MULTILINE)
    assert {(name.split()[0], limit.stated) for name, limit in LIMITS.items()} <= set(rows)


def gpu_temporary(size):
    """An item's own table, which a subscript from the data keeps in memory."""
    table = f"t = np.cumsum(np.ones({size // 8}) * x[i])"
    return python("for i in range(len(x)):", f"    {table}", "    x[i] = t[int(x[i])]")


def gpu_launches(count):
    return python(*[f"x[{n % 2}, :] = x[{1 - n % 2}, ::-1] + 1" for n in range(count)])


@pytest.mark.parametrize(
    ("write", "type", "limit", "error"),
    [(gpu_temporary, "f64[n]", 16 << 10, "temporary arrays"), (gpu_launches, "f64[2,n]", 64, "64")],
)
@only_at_full_size
@confined
def test_limits_of_a_gpu(write, type, limit, error):
    def compile(size):
        return fm.compile(fm.kernel(from_text(write(size))), type, target="sm_90")

    with capped(GIB, seconds=60):
        assert ".entry" in compile(limit).asm
        with pytest.raises(fm.CompileError, match=error):
            compile(limit * 3)


@only_at_full_size
@confined
def test_arguments_of_a_kernel():
    total = fm.kernel(lambda *values: sum(values))
    with capped(GIB, seconds=30):
        assert total(*range(256)) == 255 * 128
        with pytest.raises(TypeError, match="at most 256"):
            total(*range(1_000_000))


@confined
def test_axes_of_a_type():
    ones = ",".join("1" * 63)
    with capped(GIB, seconds=30):
        assert fm.compile("...i->...", f"f64[{ones},3]")(np.ones([1] * 63 + [3])).item() == 3
        with pytest.raises(ValueError, match="the limit is 64"):
            fm.compile("...i->...", f"f64[{ones * 10_000},3]")


@pytest.mark.parametrize("count", [24, 25, 63])
@confined
def test_operands_and_axes_of_an_einsum(count):
    """Past the limits NumPy does the work, in pairs."""
    turn = np.array([[0.0, 1.0], [-1.0, 0.0]])
    operands = [x for n in range(min(count, 51)) for x in (turn, [n, n + 1])]
    with capped(GIB, seconds=60):
        result = fm.einsum(*operands)
        wide = fm.einsum("...i,...i->...", *[np.ones([1] * min(count + 7, 63) + [2])] * 2)
    np.testing.assert_array_equal(result, np.linalg.matrix_power(turn, min(count, 51)))
    assert wide.item() == 2


@confined
def test_threads():
    a = np.ones((60_000, 8, 8), "f4")
    fm.set_num_threads(1024)
    assert (fm.matmul(a, a) == 8).all()
    with pytest.raises(ValueError, match="from 1 to 1024"):
        fm.set_num_threads(10**9)
