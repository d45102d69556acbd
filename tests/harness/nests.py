"""Seeded random loop nests over small arrays, and a way to compare two versions of one.

A nest mixes what the loop passes look for: affine, wrapped and gathered subscripts that may be out
of range, arrays that may overlap, sums in memory, temporaries, branches, and `loop`s that count.
"""

import random

import numpy as np

from fmatic.analysis.dependence import Dependences
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import clone_function
from fmatic.ir.core import Function, Module, Region, Site, constant, i64
from fmatic.ir.interpret import CheckFailed, interpret
from fmatic.ir.types import F64, I32, I64, PTR
from fmatic.ir.verify import verify
from fmatic.opt.scalar.mem2reg import promote_buffers
from fmatic.opt.scalar.simplify import simplify
from tests.harness.passes import prepare_nests

SIDE = 6  # every array has room for SIDE * SIDE elements


class NestWriter:
    """Writes `f(a, b, c, picks, n, m, k)`: three n-by-m arrays, n * m int32 indices, an offset."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.function = Function("f", Region([PTR] * 4 + [I64] * 3), (F64,))
        *self.arrays, self.picks, self.n, self.m, self.k = self.function.params
        self.noalias = rng.random() < 0.6
        if self.noalias:
            self.function.noalias.update(self.function.params[:4])
        if rng.random() < 0.4:
            self.n, self.m = (i64(size) for size in (rng.randint(2, SIDE), rng.randint(2, SIDE)))
        if rng.random() < 0.6:
            self.m = self.n
        self.daring = rng.choice([0, 0, 0.1, 0.4])  # the chance of an unusual subscript or count
        self.flat = rng.random() < 0.4
        self.b = b = Builder(self.function.body)
        self.sites = 0
        self.sums = []
        self.forms = [self.counted] * 5 + [self.tested_first, self.tested_last]
        self.branching, self.straying = 0.15, 0.5  # chances of a second statement, or of odd axes
        depths = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        if seed % 2:  # array code: plain nests, one after another
            self.m, self.daring, self.forms = self.n, 0, [self.counted]
            self.branching, self.straying = 0.03, rng.choice([0, 0.15])
            depths = [rng.choice([2, 2, 3]) for _ in range(rng.randint(1, 4))]
        for _ in range(rng.randint(0, 2)):
            self.temporary()
        for depth in depths:
            self.nest([], depth)
        total = self.load([]) if rng.random() < 0.2 else constant(F64, 0)
        for value in self.sums:
            total = b.apply(ops.FADD, total, value)
        b.return_(total)

    def temporary(self):
        b = self.b
        buffer = b.buffer(b.mul(b.mul(self.n, self.m), 8))
        with b.inside(b.for_(self.n).regions[0]) as (i,):  # noqa: SIM117
            with b.inside(b.for_(self.m).regions[0]) as (j,):
                b.store(self.address(buffer, i, j), b.load(F64, self.address(self.arrays[0], i, j)))
        self.arrays.append(buffer)

    def nest(self, indices, depth):
        rng, b = self.random, self.b
        count = rng.choice([self.n, self.m])
        if rng.random() < self.daring:
            count = rng.choice([b.sub(count, 1), self.k, i64(3), *indices])
        form = rng.choice(self.forms)
        sums = [constant(F64, 0)] * (rng.random() < 0.1 + self.branching)

        def step(index, carried):
            inner = [*indices, index]
            for _ in range(1 + (rng.random() < 0.1 + self.branching)):
                if depth > 1 and rng.random() > self.branching:
                    self.nest(inner, depth - 1)
                else:
                    self.statement(inner)
            return [b.apply(ops.FADD, value, self.load(inner)) for value in carried]

        for result in form(count, sums, step):
            if indices:
                b.store(self.element(rng.choice(self.arrays), indices), result)
            else:
                self.sums.append(result)

    def counted(self, count, initial, step):
        return self.b.counted(count, initial, step)

    def induction(self, count):
        """A first value, a step, a test that fails after `count` steps, and the index."""
        rng, b = self.random, self.b
        type, stride, first = (
            rng.choice([I32, I64]),
            rng.choice([1, 1, 3, 4, -1]),
            rng.randint(0, 3),
        )
        first += 100 * (stride < 0)
        end = b.convert(ops.NARROW, b.add(b.mul(count, stride), first), type)

        def index(value):
            wide = b.convert(rng.choice([ops.SEXT, ops.ZEXT]), value, I64)
            return (
                b.integer(ops.SDIV, b.sub(wide, first), stride)
                if stride != 1
                else b.sub(wide, first)
            )

        def goes_on(value, equality):
            code = rng.choice([ops.SLT, ops.SLE, *[ops.NE, ops.ULT] * equality])
            bound = b.sub(end, 1 if stride > 0 else -1) if code is ops.SLE else end
            return b.apply(code, *((value, bound) if stride > 0 else (bound, value)))

        return constant(type, first), stride, goes_on, index

    def tested_first(self, count, initial, step):
        b = self.b
        first, stride, goes_on, index = self.induction(count)
        loop = b.loop([first, *initial], [value.type for value in initial])
        with b.inside(loop.regions[0]) as (at, *carried):
            with b.when(goes_on(at, equality=False)):
                later = step(index(at), carried)
                b.jump(loop, b.add(at, stride), *later)
            b.yield_(*carried)
        return loop.results

    def tested_last(self, count, initial, step):
        b = self.b
        first, stride, goes_on, index = self.induction(count)
        block = b.block([value.type for value in initial])
        with b.inside(block.regions[0]):
            with b.when(b.integer(ops.SLE, count, 0)):
                b.jump(block, *initial)
            loop = b.loop([first, *initial])
            with b.inside(loop.regions[0]) as (at, *carried):
                later, following = step(index(at), carried), b.add(at, stride)
                with b.when(b.invert(goes_on(following, equality=True))):
                    b.jump(block, *later)
                b.jump(loop, following, *later)
            b.op(ops.UNREACHABLE)
        return block.results

    def statement(self, indices):
        rng, b = self.random, self.b
        if rng.random() < 0.04:
            self.little_vector(indices)
        if rng.random() < self.branching:
            left = rng.choice([self.k, b.add(rng.choice(indices), rng.randint(-1, 1))])
            code = rng.choice([ops.SLT, ops.SLE, ops.NE, ops.ULT])
            with b.when(
                b.apply(code, *rng.sample([left, rng.choice([i64(0), self.n, *indices])], 2))
            ):
                self.statement(indices)
            return
        target = rng.choice(self.arrays)
        others = [array for array in self.arrays if array is not target or rng.random() < 0.2]
        value = b.apply(ops.FMUL, *(self.load(indices, rng.choice(others)) for _ in range(2)))
        place = self.element(target, indices)
        if rng.random() < 0.6:
            value = b.apply(ops.FSUB, value, b.load(F64, place))
        b.store(place, value)

    def little_vector(self, indices):
        b = self.b
        vector = b.buffer(16)
        with b.inside(b.for_(2).regions[0]) as (lane,):
            b.store(b.element(vector, [(lane, 8)]), self.load(indices))

        def step(lane, carried):
            return [b.apply(ops.FSUB, b.load(F64, b.element(vector, [(lane, 8)])), *carried)]

        b.store(self.element(self.arrays[0], indices), *b.counted(2, [constant(F64, 1)], step))

    def load(self, indices, array=None):
        return self.b.load(F64, self.element(array or self.random.choice(self.arrays), indices))

    def element(self, array, indices):
        rng = self.random
        choices = indices or [i64(0)]
        picked = rng.choices(choices, k=2) if rng.random() < self.straying else choices[-2:]
        row, column = [*picked, i64(0)][:2]
        return self.address(array, self.subscript(row, self.n), self.subscript(column, self.m))

    def address(self, array, row, column):
        b = self.b
        if self.flat:
            return b.offset(array, b.mul(b.add(b.mul(row, self.m), column), 8))
        return b.element(array, [(row, b.mul(self.m, 8)), (column, 8)])

    def subscript(self, index, extent):
        rng, b = self.random, self.b
        if rng.random() < self.daring:
            index = rng.choice(
                [
                    lambda: b.add(index, rng.choice([-2, -1, 1])),
                    lambda: b.add(index, self.k),
                    lambda: b.mul(index, self.k),
                    lambda: b.sub(b.sub(extent, 1), index),
                    lambda: b.integer(ops.SMAX, b.sub(index, 1), 0),
                    lambda: b.apply(ops.SMIN, b.add(index, 1), b.sub(extent, 1)),
                    lambda: b.apply(ops.SREM, b.add(index, 1), b.integer(ops.SMAX, extent, 1)),
                    lambda: self.gathered(index),
                ]
            )()
        return self.checked(index, extent)

    def gathered(self, index):
        b = self.b
        place = b.element(self.picks, [(self.checked(index, self.n), 4)])
        return b.convert(ops.SEXT, b.load(I32, place), I64)

    def checked(self, index, extent):
        b = self.b
        index = b.apply(ops.SELECT, b.integer(ops.SLT, index, 0), b.add(index, extent), index)
        self.sites += 1
        b.check(b.apply(ops.ULT, index, extent), Site("IndexError", f"subscript {self.sites}"))
        return index


def outcome(run, seed, noalias):
    """What a run returns or raises, and the memory that it leaves."""
    rng, room = np.random.default_rng(seed), SIDE * SIDE
    memory = rng.uniform(-1, 1, 3 * room)
    starts = rng.integers(0, 2 * room, 3) if not noalias and seed % 4 < 2 else np.arange(3) * room
    n = int(rng.integers(0, SIDE + 1))
    m = n if rng.random() < 0.6 else int(rng.integers(0, SIDE + 1))
    k = int(rng.choice([0, 0, 0, 1, 1, 2, -1, 4, -(2**62) * (seed % 7 == 0)]))
    picks = rng.integers(-(seed % 3 == 0), max(n, 1) + (seed % 5 == 0), room).astype(np.int32)
    try:
        result = np.float64(run(*(memory[at : at + room] for at in starts), picks, n, m, k))
    except CheckFailed as failure:
        return failure.site.message, _bits(memory)
    return _bits(result), _bits(memory)


def _bits(values):
    """All but a NaN's, whose sign differs between CPUs."""
    return np.where(np.isnan(values), np.nan, values).tobytes()


def interpreter(function):
    module = Module({function.name: function})
    verify(module)
    return lambda *arguments: interpret(module, function.name, *arguments)


def assert_keeps_meaning(seed, transform, inputs=3):
    """`transform` changes a function in place. Gives the function that it made."""
    writer = NestWriter(seed)
    changed = clone_function(writer.function)
    transform(changed)
    before, after = interpreter(writer.function), interpreter(changed)
    for case in range(seed * inputs, (seed + 1) * inputs):
        assert outcome(after, case, writer.noalias) == outcome(before, case, writer.noalias), case
    return changed


def prepared(module):
    """A copy of the module's one function, as the planner would get it."""
    (function,) = map(clone_function, module.functions.values())
    promote_buffers(function)
    simplify(function)
    prepare_nests(function)
    return function


def outline(function):
    """The loops in short: `i*` carries a value, `i!` is not independent, `cold` is a fallback."""
    analysis = Dependences(function)

    def words(region):
        for op in region.ops:
            if op.code is ops.FOR and op.attr.cold:
                yield "cold"
            elif op.code is ops.FOR:
                marks = "*" * len(op.results) + "!" * bool(analysis.carried_by(op))
                yield f"{op.attr.name}{marks}({' '.join(words(op.regions[0]))})"
            elif op.regions:
                yield f"{op.code.name}({' | '.join(' '.join(words(arm)) for arm in op.regions)})"
            elif op.code in (ops.CHECK, ops.BUFFER):
                yield op.code.name

    return " ".join(words(function.body))
