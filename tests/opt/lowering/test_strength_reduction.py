from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Module, Region, constant
from fmatic.ir.interpret import interpret
from fmatic.ir.parser import parse_module
from fmatic.ir.types import F64, I64, PTR
from fmatic.ir.verify import verify
from fmatic.opt.lowering.strength_reduction import reduce_strength
from tests.harness.programs import assert_agrees, interpreted, random_module
from tests.harness.running import compiled


def reduced(module, registers=14):
    for function in module.functions.values():
        reduce_strength(function, SimpleNamespace(integer_registers=registers))
    verify(module)
    return module


def innermost_census(module):
    *_, loop = (op for op in module.functions["f"].body.walk() if op.code is ops.FOR)
    return Counter(op.code.name for op in loop.regions[0].ops[:-1])


@pytest.mark.parametrize("registers", [3, 14])
def test_random_programs(registers):
    options = {"lanes": (1, 2), "without": frozenset({"floats", "convert", "lanewise", "logic"})}
    for seed in range(20):
        module = reduced(random_module(seed, **options), registers)
        assert_agrees(interpreted(module), seed, **options)


def tiled_product(known_stride):
    """c = a @ b for 6x6 matrices, in tiles of 3 rows and 2 columns."""
    function = Function("f", Region([PTR, PTR, PTR, I64]))
    b = Builder(function.body)
    left, right, out, stride = function.params
    tile = [(row, column) for row in range(3) for column in range(2)]

    def at(array, row, column):
        return b.element(array, [(row, 48 if known_stride else stride), (column, 8)])

    with b.inside(b.for_(2).regions[0]) as (i,), b.inside(b.for_(3).regions[0]) as (j,):

        def step(k, sums):
            xs = [b.load(F64, at(left, b.add(b.mul(i, 3), row), k)) for row in range(3)]
            ys = [b.load(F64, at(right, k, b.add(b.mul(j, 2), column))) for column in range(2)]
            return [b.apply(ops.FMA, xs[r], ys[c], s) for (r, c), s in zip(tile, sums, strict=True)]

        sums = b.counted(6, [constant(F64, 0)] * 6, step)
        for (row, column), total in zip(tile, sums, strict=True):
            b.store(at(out, b.add(b.mul(i, 3), row), b.add(b.mul(j, 2), column)), total)
    b.return_()
    return Module({"f": function})


@pytest.mark.parametrize(("known_stride", "offsets"), [(True, 2), (False, 4)])
def test_a_tile_has_one_pointer_for_each_array(known_stride, offsets):
    module = reduced(tiled_product(known_stride))
    assert innermost_census(module) == {"load": 5, "fma": 6, "offset": offsets}
    for op in module.functions["f"].body.ops:
        assert all(inner.code is not ops.MUL for region in op.regions for inner in region.walk())
    x, y, z = np.arange(108.0).reshape(3, 6, 6)
    interpret(module, "f", x, y, z, 48)
    assert np.array_equal(z, x @ y)


def test_many_arrays_share_an_index():
    count = 12
    params = ", ".join(f"%x{k}: ptr" for k in range(count))
    body = "".join(f"%p{k}: ptr = element %x{k}, %i, 8\nstore %p{k}, %i\n" for k in range(count))
    module = reduced(parse_module(f"function @f({params}) {{\nfor 3 (%i: i64) {{\n{body}}}\n}}"))
    (loop,) = (op for op in module.functions["f"].body.ops if op.code is ops.FOR)
    assert len(loop.results) <= 5
    arrays = np.zeros((count, 3), "i8")
    interpret(module, "f", *arrays)
    assert arrays.tolist() == [[0, 1, 2]] * count


def test_what_is_not_linear_and_what_is_far_away():
    module = parse_module("""function @f(%x: ptr, %far: i64) {
        for 3 (%i: i64) {
            %square: i64 = mul %i, %i
            %again: i64 = mul %i, %i
            %unused: i64 = add %i, 7
            %p: ptr = element %x, %square, 8, %i, 8, %far, -1
            store %p, %again [offset=0x10000000000]
        }
    }""")
    x = np.full(7, -1, "i8")
    interpret(reduced(module), "f", x, 1 << 40)
    assert x.tolist() == [0, -1, 1, -1, -1, -1, 4]
    assert "add" not in innermost_census(module)
    stores = [op for op in module.functions["f"].body.walk() if op.code is ops.STORE]
    assert [op.attr.offset for op in stores] == [0]


def test_a_stencil_with_run_time_strides_keeps_few_distances():
    function = Function("f", Region([PTR, PTR, I64, I64]))
    b = Builder(function.body)
    x, out, plane, row = function.params
    with b.inside(b.for_(2).regions[0]) as (k,):
        total = constant(F64, 0)
        for i, j in np.ndindex(7, 3):
            value = b.load(F64, b.element(x, [(i, plane), (j, row), (k, 8)]))
            total = b.apply(ops.FADD, total, value)
        b.store(b.element(out, [(k, 8)]), total)
    b.return_()
    module = reduced(Module({"f": function}))
    invariants = [op for op in function.body.ops if op.results and op.code is not ops.FOR]
    assert len([op for op in invariants if op.code is not ops.SHL]) <= 5
    x, out = np.arange(42.0).reshape(7, 3, 2) ** 2, np.zeros(2)
    interpret(module, "f", x, out, *x.strides[:2])
    assert np.array_equal(out, x.sum((0, 1)))


def test_a_far_offset_in_machine_code(target):
    text = """function @f(%x: ptr) -> i64 {
        %far: i64 = load %x
        %p: ptr = offset %x, %far
        %y: i64 = load %p [offset=0x10000000008]
        return %y
    }"""
    assert compiled(text, target, optimise=False)(np.array([-1 << 40, 7])) == 7


def test_an_address_of_too_many_terms_is_kept_as_a_root():
    function = Function("f", Region([PTR]), (I64,))
    b = Builder(function.body)
    (pointer,) = function.params
    for _ in range(600):
        pointer = b.offset(pointer, b.load(I64, pointer))
    b.return_(b.load(I64, pointer))
    steps = np.array([8] * 600 + [42])
    assert compiled(reduced(Module({"f": function})), None)(steps) == 42
