"""FMAs written odd, even, odd, even come out by parity, with each convert beside its first user."""

import re

import numpy as np
import pytest

from fmatic.pipeline import driver
from fmatic.targets import lookup
from tests.harness.halves import DTYPES, HALVES, inner_loops
from tests.harness.mlir import file_of
from tests.harness.running import X86_TARGETS, run_program

pytestmark = pytest.mark.skipif(not X86_TARGETS, reason="the x86 encoder has no build here")

V, PARITIES = "vector<8xf32>", ("odd", "even")
CONVERTS = ("vbcstne", "vcvtne")


def converts(half, rows, columns, step="0"):
    """%odd{j} and %even{j} come from %b, and %odd_a{i} and %even_a{i} from %a."""
    lines = []

    def view(name, source, length, width, at):
        type = f"memref<{length}x{half}, strided<[1], offset: {'?' if step != '0' else at}>>"
        cut = f"[{step}, {at}] [1, {length}] [1, 1] : memref<4x{width}x{half}> to {type}"
        lines.append(f"%{name}_view = memref.subview %{source}{cut}")
        return f"%{name}_view : {type} -> {V}"

    for n, parity in zip((1, 0), PARITIES, strict=True):
        for j in range(columns):
            operand = view(f"{parity}{j}", "b", 16, 48, 16 * j)
            lines.append(f"%{parity}{j} = x86.avx.cvt.packed.{parity}.indexed_to_f32 {operand}")
        for i in range(rows):
            operand = view(f"{parity}_a{i}", "a", 1, 8, 2 * i + n)
            lines.append(f"%{parity}_a{i} = x86.avx.bcst_to_f32.packed {operand}")
    return "\n".join(lines)


def pair_by_pair(rows, columns):
    """From each %in{n} through %mid{n} to %out{n}."""
    return "\n".join(
        f"%mid{n} = vector.fma %odd_a{n // columns}, %odd{n % columns}, %in{n} : {V}\n"
        f"%out{n} = vector.fma %even_a{n // columns}, %even{n % columns}, %mid{n} : {V}"
        for n in range(rows * columns)
    )


def function(half, body, parameters="", results=""):
    arrays = f"%a: memref<4x8x{half}>, %b: memref<4x48x{half}>"
    return file_of(f"func.func @f({arrays}{parameters}) -> ({results}) {{\n{body}\n}}").program("f")


def assembly(program):
    return driver.compile_module(program.module, lookup("arrowlake")).assembly()


def vector_lines(program):
    return re.findall(r"^\t(v.*)$", assembly(program), re.MULTILINE)


def parities(lines):
    """Of each FMA, from the convert that made its factor. Each convert is beside its first user."""
    holds, unused, found = {}, set(), []
    for line in lines:
        registers = re.findall(r"ymm\d+", line)
        if line.startswith(CONVERTS):
            holds[registers[0]] = {"vcvtneo": "odd", "vcvtnee": "even"}.get(line[:7])
            unused.add(registers[0])
        elif line.startswith("vfmadd"):
            assert unused.issubset(registers), line
            unused.clear()
            (parity,) = {holds.get(register) for register in registers} - {None}
            found.append(parity)
            holds.pop(registers[0], None)
        elif line.startswith("vmov") and registers:
            holds[registers[0]] = holds.get(registers[-1]) if registers[1:] else None
    return found


def assert_same_bits(program, half, *shapes):
    """As the interpreter, which runs the operations in the order written."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(DTYPES[half]) for shape in ((4, 8), (4, 48))]
    arrays += [rng.normal(size=shape).astype("f4") for shape in shapes]
    outcomes = []
    for target in ("arrowlake", "x86-64-v3", None):
        copies = [array.copy() for array in arrays]
        results = run_program(program, target, *copies)
        outcomes.append([np.asarray(x).tobytes() for x in (*(results or ()), *copies)])
    assert outcomes[0] == outcomes[1] == outcomes[2]


ENDINGS = {
    "plain": (f"return %out0, %out1 : {V}, {V}", f"{V}, {V}"),
    "several consumers": (
        f"%more = arith.addf %mid0, %out0 : {V}\nreturn %out0, %out1, %more : {V}, {V}, {V}",
        f"{V}, {V}, {V}",
    ),
    "shape casts": (
        "\n".join(f"%row{n} = vector.shape_cast %out{n} : {V} to vector<1x8xf32>" for n in (0, 1))
        + "\nreturn %row0, %row1 : vector<1x8xf32>, vector<1x8xf32>",
        "vector<1x8xf32>, vector<1x8xf32>",
    ),
}


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize(("rows", "columns"), [(1, 2), (2, 1)])
@pytest.mark.parametrize("ending", ENDINGS)
def test_two_accumulators_that_are_arguments(ending, rows, columns, half):
    end, results = ENDINGS[ending]
    body = f"{converts(half, rows, columns)}\n{pair_by_pair(rows, columns)}\n{end}"
    program = function(half, body, f", %in0: {V}, %in1: {V}", results)
    assert parities(vector_lines(program)) == ["odd", "odd", "even", "even"]
    assert_same_bits(program, half, 8, 8)


def test_a_shape_cast_between_the_two_fmas():
    fmas = re.sub(
        r"%mid(\d) = (.*)",
        rf"%sum\1 = \2\n%row\1 = vector.shape_cast %sum\1 : {V} to vector<1x8xf32>\n"
        rf"%mid\1 = vector.shape_cast %row\1 : vector<1x8xf32> to {V}",
        pair_by_pair(1, 2),
    )
    end, results = ENDINGS["plain"]
    body = f"{converts('bf16', 1, 2)}\n{fmas}\n{end}"
    program = function("bf16", body, f", %in0: {V}, %in1: {V}", results)
    assert parities(vector_lines(program)) == ["odd", "odd", "even", "even"]
    assert_same_bits(program, "bf16", 8, 8)


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("in_loop", [True, False])
def test_twelve_accumulators_need_no_spill(in_loop, half):
    def each(template, separator=", "):
        return separator.join(template.format(n=n) for n in range(12))

    start, result = ("%first{n}", "%sums#{n}") if in_loop else ("%in{n}", "%out{n}")
    tile = f"{converts(half, 4, 3, '%k' if in_loop else '0')}\n{pair_by_pair(4, 3)}"
    if in_loop:
        tile = f"""
        %sums:12 = scf.for %k = %c0 to %c4 step %c1
            iter_args({each("%in{n} = %first{n}")}) -> ({each(V)}) {{
          {tile}
          scf.yield {each("%out{n}")} : {each(V)}
        }}"""
    place = f"%c[%c{{n}}, %c0] : memref<12x8xf32>, {V}"
    body = [
        each("%c{n} = arith.constant {n} : index", "\n"),
        each(f"{start} = vector.load {place}", "\n"),
        tile,
        each(f"vector.store {result}, {place}", "\n"),
        "return",
    ]
    program = function(half, "\n".join(body), ", %c: memref<12x8xf32>")
    (lines,) = inner_loops(assembly(program), "vfmadd") if in_loop else [vector_lines(program)]
    assert parities(lines) == ["odd"] * 12 + ["even"] * 12
    assert sum(line.startswith(CONVERTS) for line in lines) == 14
    assert "rsp" not in assembly(program)
    assert_same_bits(program, half, (12, 8))


def test_a_convert_stays_above_a_store_that_may_alias():
    end, results = ENDINGS["plain"]
    body = f"""{converts("bf16", 1, 2)}
        %c0 = arith.constant 0 : index
        %ones = arith.constant dense<1.0> : vector<32xbf16>
        vector.store %ones, %b[%c0, %c0] : memref<4x48xbf16>, vector<32xbf16>
        {pair_by_pair(1, 2)}
        {end}"""
    program = function("bf16", body, f", %in0: {V}, %in1: {V}", results)
    lines = vector_lines(program)
    store = next(at for at, line in enumerate(lines) if re.match(r"vmovups \w+ ptr", line))
    reads = [at for at, line in enumerate(lines) if re.search(r", \w+ ptr \[rsi\]", line)]
    assert reads and max(reads) < store
    assert_same_bits(program, "bf16", 8, 8)
