"""Builds and inspects code for the back end alone, with no optimisation in front of it."""

import dataclasses
import re

import numpy as np

from fmatic.codegen.generate import generate
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Module, Region, constant
from fmatic.ir.evaluate import DTYPES
from fmatic.ir.interpret import interpret
from fmatic.ir.parser import parse_module
from fmatic.ir.types import I64, PTR, vector
from fmatic.ir.verify import verify
from tests.harness.running import Runnable


def with_four_registers(target):
    return dataclasses.replace(target, vector_registers=4, integer_registers=4)


def generated(source, target):
    """The last function of a module or of IR text, exactly as written."""
    module = parse_module(source) if isinstance(source, str) else source
    verify(module)
    function = list(module.functions.values())[-1]
    run = Runnable(generate(module, target, check=True), target, function)
    run.oracle = lambda *arguments: interpret(module, function.name, *arguments)
    return run


def assert_matches_interpreter(run, *arguments):
    """Compares the result and every array, bit for bit."""
    copies = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    expected, result = run.oracle(*copies), run(*arguments)
    assert result == expected
    for array, copy in zip(arguments, copies, strict=True):
        if isinstance(array, np.ndarray):
            np.testing.assert_array_equal(array.view("u1"), copy.view("u1"))


def instructions(run):
    return re.findall(r"^\t([a-z].*)$", run.code.assembly(), re.MULTILINE)


def mnemonics(run):
    """Without those that only return."""
    names = [line.split()[0] for line in instructions(run)]
    return [name for name in names if name not in ("vzeroupper", "ret")]


def inner_loop(run):
    """The instructions of the first aligned loop, with its branch."""
    loop = re.search(r"\.balign 32\n(\.L\d+):\n(.*?\t\S+ \1)\n", run.code.assembly(), re.DOTALL)
    return [line.strip() for line in loop[2].splitlines()]


def building(types, results=(), name="f"):
    """A module of one function, a builder at the start of that, and its parameters."""
    module = Module()
    function = module.add(Function(name, Region(types), tuple(results)))
    return module, Builder(function.body), function.params


def tile(element, lanes, rows, columns):
    """`f(a, b, c, depth)`: c = aᵀb, where a row of b or c is `columns` vectors."""
    module, builder, (a, b, c, depth) = building([PTR, PTR, PTR, I64])
    type = vector(element, lanes)

    def step(_, carried):
        p, q, *sums = carried
        row = [builder.load(type, q, j * type.size) for j in range(columns)]
        for i in range(rows):
            factor = builder.splat(builder.load(element, p, i * element.size), lanes)
            for j, value in enumerate(row, i * columns):
                sums[j] = builder.apply(ops.FMA, factor, value, sums[j])
        onward = builder.offset(p, rows * element.size), builder.offset(q, columns * type.size)
        return [*onward, *sums]

    sums = builder.counted(depth, [a, b] + [constant(type, 0)] * (rows * columns), step)[2:]
    for j, value in enumerate(sums):
        builder.store(c, value, j * type.size)
    builder.return_()
    return module


def assert_tile_is_right(run, element, lanes, rows, columns, depth=5):
    rng, dtype = np.random.default_rng(0), DTYPES[element]
    a = rng.integers(-9, 9, (depth, rows)).astype(dtype)
    b = rng.integers(-9, 9, (depth, columns * lanes)).astype(dtype)
    c = np.full((rows, columns * lanes), np.nan, dtype)
    run(a, b, c, depth)
    np.testing.assert_array_equal(c, a.T @ b)
