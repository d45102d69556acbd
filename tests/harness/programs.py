"""Seeded random IR programs, and the comparison of two ways to run one.

A program is `main(data, out, n)`. It reads `data`, reads and writes `out`, and has no undefined or
unspecified behaviour: shifts, divisors and conversions are kept in range, and a NaN is replaced
before its bits can be seen. So every correct compiler leaves the same bytes in `out`.
"""

import random
from dataclasses import dataclass

import numpy as np

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Access, Function, Module, Region, Site, Symbol, Table, constant, i64
from fmatic.ir.interpret import CheckFailed, interpret
from fmatic.ir.types import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, PTR, vector

ARRAY_BYTES = 4096  # of `data`, and of the part of `out` that is accessed at random
LOG_BYTES = 1 << 16  # after that in `out`: values are written here, so that they count

INTEGERS = (I8, I16, I32, I64)
FLOATS = (F32, F64)
ELEMENTS = (*INTEGERS, *FLOATS, F16, BF16)
EDGES = (0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -1.5, 1e-40, 65520.0, 1e30, np.inf, -np.inf, np.nan)


def _typed(typing):
    """But for `scale`, whose value is unspecified on most operands, and what `derive` lowers."""
    left_out = {ops.SCALE, *ops.DERIVING}
    return [c for c in ops.BY_NAME.values() if c.typing == typing and c not in left_out]


@dataclass(frozen=True)
class Options:
    statements: int = 30
    depth: int = 3
    lanes: tuple = (1, 1, 1, 2, 4, 4, 8, 8, 16, 3, 6)
    elements: tuple = ELEMENTS
    without: frozenset = frozenset()  # names of `_Generator.STATEMENTS`, or of opcodes


def random_module(seed, **options):
    """A module whose entry is `main`. The keywords are the fields of `Options`."""
    module, rng = Module(), random.Random(seed)
    _Generator(module, rng, Options(**options), "main", [I64], [I64]).build()
    return module


def random_arguments(seed):
    rng = np.random.default_rng(seed)
    quarter = ARRAY_BYTES // 4
    parts = [
        rng.integers(0, 256, quarter, dtype="u1"),
        rng.normal(0, 50, quarter // 4).astype("f4"),
        rng.normal(0, 50, quarter // 8),
        rng.choice(EDGES, quarter // 4).astype("f4"),
    ]
    data = np.concatenate([part.view("u1") for part in parts])
    out = np.concatenate([data[::-1], np.zeros(LOG_BYTES, "u1")])
    return data, out, int(rng.integers(0, 5))


def outcome(run, seed):
    """What `run(data, out, n)` returns (or its failed check's message), and leaves in `out`."""
    data, out, n = random_arguments(seed)
    try:
        result = int(run(data, out, n))
    except CheckFailed as failure:
        result = failure.site.message
    return result, out


def interpreted(module):
    """Runs `main` in the interpreter, before or after its convention is lowered."""

    def run(*arguments):
        if not module.functions["main"].takes_status:
            return interpret(module, "main", *arguments)
        status = np.full(1, -1, "i4")
        result = interpret(module, "main", *arguments, status)
        if status[0]:
            raise CheckFailed(module.sites[status[0] - 1])
        return result

    return run


def assert_agrees(run, seed, **options):
    """`run` must behave as `random_module(seed, **options)` does in the interpreter."""
    expected, expected_out = outcome(interpreted(random_module(seed, **options)), seed)
    result, out = outcome(run, seed)
    wrong = np.flatnonzero(out != expected_out)
    assert not wrong.size, f"seed {seed}: `out` differs at bytes {wrong[:16].tolist()}"
    assert result == expected, f"seed {seed}"


class _Generator:
    STATEMENTS = {  # noqa: RUF012
        "floats": 5, "integers": 5, "logic": 2, "convert": 4, "lanewise": 3,
        "load": 3, "store": 2, "masked": 2, "scratch": 1, "atomic": 0.2,
        "counted": 2, "branch": 1, "block": 0.7, "loop": 0.7, "check": 0.5, "call": 0.4,
    }  # fmt: skip
    NESTING = ("counted", "branch", "block", "loop", "call", "scratch")

    def __init__(self, module, rng, options, name, params, results, log=None):
        self.rng, self.options, self.module = rng, options, module
        self.function = module.add(Function(name, Region([PTR, PTR, *params]), tuple(results)))
        self.function.exported = name == "main"
        self.data, self.out, *self.values = self.function.params
        if rng.random() < 0.5:
            self.function.noalias = {self.data, self.out}
        self.b = Builder(self.function.body)
        self.arrays = [self.data, self.out]
        if rng.random() < 0.3:
            self.arrays.append(Table(rng.randbytes(ARRAY_BYTES)))
        self.writable = [self.out]
        self.indices = []  # i64 values from 0 to 7
        self.blocks = []
        self.log = log or [ARRAY_BYTES]
        self.budget, self.depth = options.statements, 0

    def build(self):
        self.indices.append(self.b.integer(ops.AND, self.value(I64), 7))
        self.statements(self.budget, 0)
        self.b.return_(*map(self.value, self.function.results))

    def statements(self, count, first_new):
        banned = self.options.without | set(self.NESTING * (self.depth >= self.options.depth))
        kinds = {kind: weight for kind, weight in self.STATEMENTS.items() if kind not in banned}
        while count > 0 and self.budget > 0:
            count, self.budget = count - 1, self.budget - 1
            getattr(self, self.rng.choices(list(kinds), list(kinds.values()))[0])()
        for value in self.values[first_new:]:
            if self.log[0] + 8 * value.type.lanes <= ARRAY_BYTES + LOG_BYTES:
                value = self.settled(value)
                self.b.store(self.out, value, self.log[0])
                self.log[0] += value.type.size

    def settled(self, value):
        """`value` in a form whose bits are specified, and that can be stored."""
        b, type = self.b, value.type
        if type.element is BOOL:
            return b.convert(ops.SEXT, value, vector(I8, type.lanes))
        if not type.is_float:
            return value
        wide = b.convert(ops.FCONVERT, value, vector(F32, type.lanes)) if type.bits == 16 else value
        return b.apply(ops.SELECT, b.apply(ops.FEQ, wide, wide), value, constant(type, 7))

    def type(self, among=ELEMENTS, lanes=None):
        """Often the type of a value that exists, so that operations form chains."""
        known = [v.type for v in self.values[-8:] if v.type.element in among]
        if known and lanes is None and self.rng.random() < 0.6:
            return self.rng.choice(known)
        allowed = [e for e in among if e is BOOL or e in self.options.elements] or among
        return vector(self.rng.choice(allowed), lanes or self.rng.choice(self.options.lanes))

    def value(self, type):
        known = [value for value in self.values if value.type is type]
        draw = self.rng.random()
        if known and draw < 0.7:
            return self.rng.choice(known[-4:])
        if draw > 0.87:
            return self.constant(type)
        if type.element is BOOL:
            return self.comparison(type.lanes)
        return self.b.load(type, self.address(self.arrays))

    def constant(self, type):
        def lane():
            if type.is_float:
                return self.rng.choice(EDGES)
            top = 1 << type.bits - 1
            return self.rng.choice((0, 1, -1, 2, 3, 8, top, top - 1, self.rng.getrandbits(64)))

        lanes = [lane() for _ in range(type.lanes)]
        return constant(type, lanes if self.rng.random() < 0.5 else lanes[0])

    def code(self, codes):
        return self.rng.choice([c for c in codes if c.name not in self.options.without] or codes)

    def keep(self, *values):
        self.values += values

    def comparison(self, lanes):
        type = self.type(INTEGERS + FLOATS, lanes)
        codes = _typed("F F -> M") if type.is_float else [*_typed("I I -> M"), ops.EQ, ops.NE]
        return self.b.apply(self.code(codes), self.value(type), self.value(type))

    def floats(self):
        type = self.type(FLOATS)
        code = self.code(_typed("F -> F") + _typed("F F -> F") + _typed("F F F -> F"))
        operands = [self.value(type) for _ in range(code.typing.count("F") - 1)]
        if code is ops.COPYSIGN:
            operands[1] = self.settled(operands[1])
        self.keep(self.b.apply(code, *operands))

    def integers(self):
        b, type = self.b, self.type(INTEGERS)
        code = self.code(_typed("I I -> I") + _typed("I -> I") + _typed("L L -> L"))
        operands = [self.value(type) for _ in code.typing.split()[2:]]
        if code in (ops.SHL, ops.LSHR, ops.ASHR):
            amount = b.integer(ops.AND, operands[1], type.bits - 1)
            operands[1] = self.rng.choice((amount, constant(type, self.rng.randrange(type.bits))))
        elif code.effect is ops.Effect.PARTIAL:
            divisor = b.integer(ops.AND, b.integer(ops.OR, operands[1], 2), -2)
            operands[1] = self.rng.choice((divisor, constant(type, self.rng.choice((1, 4, 7, -3)))))
        self.keep(b.apply(code, *operands))

    def logic(self):
        type = self.type((BOOL, *ELEMENTS))
        mask = self.value(vector(BOOL, type.lanes))
        if type.element is BOOL and self.rng.random() < 0.7:
            code = self.code([*_typed("L L -> L"), ops.EQ, ops.NE])
            self.keep(self.b.apply(code, mask, self.value(type)))
        else:
            self.keep(mask, self.b.apply(ops.SELECT, mask, self.value(type), self.value(type)))

    def convert(self):
        source = self.type((BOOL, *ELEMENTS))
        value, element = self.value(source), source.element
        if element is not BOOL and self.rng.random() < 0.2:
            fitting = [e for e in self.options.elements if source.size % e.size == 0] or [element]
            to = self.rng.choice(fitting)
            result = vector(to, source.size // to.size)
            return self.keep(self.b.convert(ops.BITCAST, self.settled(value), result))
        among = {BOOL: INTEGERS, F16: FLOATS, BF16: FLOATS, F32: ELEMENTS, F64: ELEMENTS}
        result = self.type(among.get(element, INTEGERS + FLOATS), source.lanes)
        if source.is_float and result.is_float:
            code = ops.FCONVERT
        elif source.is_float:
            code = self.code([ops.FPTOSI, ops.FPTOUI])
            value = self.in_range(value, result.bits, signed=code is ops.FPTOSI)
        elif result.is_float:
            code = self.code([ops.SITOFP, ops.UITOFP])
        else:
            code = ops.NARROW if result.bits < source.bits else self.code([ops.SEXT, ops.ZEXT])
        return self.keep(self.b.convert(code, value, result))

    def in_range(self, value, bits, signed):
        b, size = self.b, self.b.apply(ops.FABS, value)
        fits = b.apply(ops.FLT, size, constant(value.type, 2.0 ** (bits - signed)))
        return b.apply(ops.SELECT, fits, value if signed else size, constant(value.type, 3))

    def lanewise(self):
        b, rng, type = self.b, self.rng, self.type((BOOL, *ELEMENTS))
        value, lanes = self.value(type), rng.choice(self.options.lanes)
        code = self.code([ops.SPLAT, ops.EXTRACT, ops.INSERT, ops.SHUFFLE, ops.SHUFFLE, ops.ANY])
        if type.lanes == 1 or code is ops.SPLAT:
            self.keep(b.splat(self.value(type.element), lanes))
        elif code is ops.EXTRACT:
            self.keep(b.extract(value, rng.randrange(type.lanes)))
        elif code is ops.INSERT:
            self.keep(b.insert(value, self.value(type.element), rng.randrange(type.lanes)))
        elif code is ops.ANY:
            self.keep(b.op(ops.ANY, [self.value(vector(BOOL, type.lanes))], [BOOL]).result)
        else:
            reach = type.lanes * rng.choice((1, 2))
            picks = [rng.randrange(reach) for _ in range(rng.choice((lanes, type.lanes)))]
            self.keep(b.shuffle(value, self.value(type), picks))

    def address(self, arrays):
        """At least 512 bytes from either end of an array."""
        b, rng = self.b, self.rng
        terms = []
        for index in rng.sample(self.indices, min(rng.randrange(4), len(self.indices))):
            stride = rng.choice((4, 8, 32, -16, 1, self.indices[0], rng.choice(self.indices)))
            terms.append((b.add(index, rng.choice((0, 0, 1, -1))), stride))
        array = rng.choice(arrays)
        pointer = b.offset(array, 1024 + 4 * rng.choice((0, 1, 8, rng.randrange(400))))
        if array is self.data and rng.random() < 0.7:
            return b.element(pointer, terms)
        for subscript, stride in terms:  # `element` would promise too much of a written array
            pointer = b.offset(pointer, b.mul(subscript, stride))
        return pointer

    def access(self):
        return Access(self.rng.choice((0, 0, 4, 64, -8)))

    def load(self):
        pointer = self.address(self.arrays)
        if self.rng.random() < 0.1:
            self.b.op(ops.PREFETCH, [pointer], [], Access(1 << 20))
        self.keep(self.b.op(ops.LOAD, [pointer], [self.type()], self.access()).result)

    def store(self):
        value = self.settled(self.value(self.type()))
        self.b.op(ops.STORE, [self.address(self.writable), value], [], self.access())

    def masked(self):
        type = self.type()
        code = self.code([ops.MASKED_LOAD, ops.MASKED_STORE, ops.GATHER, ops.SCATTER])
        where = [self.value(vector(BOOL, type.lanes))]
        if code in (ops.GATHER, ops.SCATTER):
            distances = self.value(vector(self.rng.choice((I32, I64)), type.lanes))
            where.insert(0, self.b.sub(self.b.integer(ops.AND, distances, 0xF8), 128))
        if code.effect is ops.Effect.READ:
            pointer = self.address(self.arrays)
            self.keep(self.b.op(code, [pointer, *where], [type], self.access()).result)
        else:
            value = self.settled(self.value(type))
            self.b.op(code, [self.address(self.writable), value, *where], [], self.access())

    def atomic(self):
        pointer = self.b.offset(self.out, 8 * self.rng.randrange(256))
        self.keep(self.b.apply(ops.ATOMIC_ADD, pointer, self.value(I64)))
        self.b.op(ops.DRAIN)

    def scratch(self):
        b, value = self.b, self.settled(self.value(self.type()))
        sizes = [i64(value.type.size + 8), i64(value.type.size + 8), i64(40_000)]
        sizes.append(b.add(b.mul(self.rng.choice(self.indices), 64), value.type.size + 8))
        buffer = b.buffer(self.rng.choice(sizes[:2] if "heap" in self.options.without else sizes))
        b.store(buffer, value, 8)
        self.store()
        self.keep(b.load(self.rng.choice((value.type, value.type.element)), buffer, 8))

    def check(self):
        low = self.b.integer(ops.AND, self.value(I32), 15)
        site = Site("IndexError", f"check {self.budget} of {self.function.name}")
        self.b.check(self.b.integer(ops.NE, low, 5), site)

    def carried(self):
        return [self.type((BOOL, *ELEMENTS)) for _ in range(self.rng.randrange(4))]

    def fill(self, region, types, indices=(), end=None):
        """A region of a few statements, which ends by yielding `types` or else by `end`."""
        marks = len(self.values), len(self.indices)
        self.depth += 1
        with self.b.inside(region) as params:
            self.keep(*params)
            self.indices += indices
            self.statements(self.rng.randint(1, 6), marks[0])
            (end or self.b.yield_)(*map(self.value, types))
        self.depth -= 1
        del self.values[marks[0] :], self.indices[marks[1] :]

    def counted(self):
        types = self.carried()
        count = self.rng.choice((self.rng.randrange(5), self.indices[0], self.indices[-1]))
        if self.rng.random() < 0.2:
            count = self.b.sub(count, 2)
        op = self.b.for_(count, [self.value(type) for type in types])
        self.fill(op.regions[0], types, op.regions[0].params[:1])
        self.keep(*op.results)

    def branch(self):
        types = self.carried()
        op = self.b.if_(self.value(BOOL), types)
        self.fill(op.regions[0], types)
        draw = self.rng.random()
        if self.blocks and draw < 0.6:
            block = self.rng.choice(self.blocks)
            results = [result.type for result in block.results]
            self.fill(op.regions[1], results, end=lambda *values: self.b.jump(block, *values))
        elif draw > 0.93:
            self.fill(op.regions[1], self.function.results, end=self.b.return_)
        else:
            self.fill(op.regions[1], types)
        self.keep(*op.results)

    def block(self):
        types = self.carried()
        op = self.b.block(types)

        def end(*values):
            self.branch()
            self.b.yield_(*values)

        self.blocks.append(op)
        self.fill(op.regions[0], types, end=end)
        self.blocks.pop()
        self.keep(*op.results)

    def loop(self):
        b, types = self.b, self.carried()
        op = b.loop([i64(0), *map(self.value, types)], types)
        counter = op.regions[0].params[0]

        def end(*values):
            with b.when(b.integer(ops.SLT, counter, self.rng.randrange(4))):
                b.jump(op, b.add(counter, 1), *values)
            b.yield_(*values)

        self.fill(op.regions[0], types, [counter], end)
        self.keep(*op.results)

    def call(self):
        params = [self.type(lanes=1) for _ in range(self.rng.choice((1, 2, 9, 18)))]
        params, results = params + self.carried(), self.carried()
        name = f"callee{len(self.module.functions)}"
        callee = _Generator(self.module, self.rng, self.options, name, params, results, self.log)
        callee.budget, callee.depth = 4, self.depth + 1
        callee.build()
        arguments = [self.data, self.out, *map(self.value, params)]
        self.keep(*self.b.call(Symbol(name), arguments, results))
