"""Every row of every table, on random instances of its pattern."""

import random
from fractions import Fraction

import numpy as np
import pytest

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import STRICT, Constant, Flags, Function, Module, Region, Value, constant
from fmatic.ir.fold import evaluate, fold
from fmatic.ir.types import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, PTR, vector
from fmatic.ir.verify import MalformedError, verify
from fmatic.opt.rules import relaxed
from fmatic.opt.rules.exact import EXACT
from fmatic.opt.rules.pattern import CONVERSIONS, Literal, Node, Rules, Variable
from tests.harness.needs import require_module

gmpy2 = require_module("gmpy2")

RELAXED = [
    rule
    for table in vars(relaxed).values()
    if isinstance(table, Rules)
    for rule in table.rules  # found by type, so that a new table cannot go untested
]
INTEGERS, FLOATS = (BOOL, I8, I16, I32, I64), (F16, BF16, F32, F64)
EDGES = (0.0, -0.0, 1.0, -1.0, 0.25, -8.0, 3.0, 1e-40, 5e-324, 3e38, 1e308, np.inf, -np.inf, np.nan)
EVERY_FLAG = ~Flags.NSW


def number(rng, type):
    if type.is_float:
        return rng.choice(EDGES) if rng.random() < 0.6 else rng.gauss(0, 9)
    top = 1 << type.bits - 1
    return rng.choice((0, 1, -1, 2, 4, 7, -5, top, top - 1, rng.getrandbits(64)))


class Instance:
    """A function that computes a rule's pattern, with types and constants drawn at random."""

    def __init__(self, rule, rng):
        self.rule, self.rng, self.bound = rule, rng, {}
        self.body = Region()
        self.builder = Builder(self.body)
        self.result = self.build(rule.pattern, self.draw(rule.pattern.head.typing[-1]))
        self.ops = list(self.body.ops)
        self.body.params = tuple(v for v in self.bound.values() if type(v) is Value)
        self.builder.return_(self.result)
        verify(Module({"f": Function("f", self.body, (self.result.type,))}))

    def draw(self, letter):
        choices = {"F": (F32, F64), "M": (BOOL,), "l": (BOOL,), "r": (PTR,), "H": FLOATS}
        choices |= {"G": FLOATS, "T": (*INTEGERS, F32), "W": (I32, F32, vector(I16, 2))}
        return self.rng.choice(choices.get(letter, INTEGERS))

    def build(self, pattern, type):
        if isinstance(pattern, Literal):
            return pattern.typed(type)
        if isinstance(pattern, Variable):
            made = constant(type, number(self.rng, type)) if pattern.head else Value(type)
            if "exact(" in self.rule.name and pattern is not relaxed.c:
                narrow = self.bound[object()] = Value(self.draw("H"))
                return self.builder.op(ops.FCONVERT, [narrow], [type]).result
            return self.bound.setdefault(pattern, made)
        code = pattern.head
        types = [type] * len(pattern.operands)
        if code in CONVERSIONS or code.typing[-1] == "M":
            types = [self.draw("W" if code is ops.BITCAST else code.typing[0])] * len(types)
        types = {
            ops.SELECT: [BOOL, type, type],
            ops.OFFSET: [PTR, I64],
            ops.ANY: [vector(BOOL, 4)],
            ops.SPLAT: [BOOL],
        }.get(code, types)
        operands = list(map(self.build, pattern.operands, types))
        flags = EVERY_FLAG if code.typing[0] in "FH" else STRICT
        return self.builder.op(code, operands, [type], flags=flags).result

    def match(self):
        return next(Rules([self.rule]).allowed(self.result.op), None)

    def emit(self, op):
        self.body.ops.insert(-1, op)
        return fold(op) or op.result

    def rewritten(self):
        value = self.match().build(self.emit)
        self.body.ops[-1].operands = (value,)
        verify(Module({"f": Function("f", self.body, (self.result.type,))}))
        return value


def instances(rule, count):
    rng, found = random.Random(rule.name), []
    for _ in range(4000):
        try:
            instance = Instance(rule, rng)
        except (MalformedError, ValueError, OverflowError):
            continue
        if instance.match() is not None:
            found.append(instance)
            if len(found) == count:
                return found
    raise AssertionError(f"{rule.name} matched only {len(found)} times")


def computed(value, inputs):
    if value.op is None:
        return inputs.get(value, value).lanes
    with np.errstate(all="ignore"):
        return evaluate(value.op, [computed(operand, inputs) for operand in value.op.operands])


def bits(lanes):
    return "nan" if np.isnan(lanes).any() else lanes.tobytes()


WITHOUT_ROUNDING = {
    ops.FADD: lambda a, b: a + b,
    ops.FSUB: lambda a, b: a - b,
    ops.FMUL: lambda a, b: a * b,
    ops.FDIV: lambda a, b: a / b,
    ops.FNEG: lambda a: -a,
    ops.FCONVERT: lambda a: a,
    ops.FMA: lambda a, b, c: a * b + c,
    ops.FMULADD: lambda a, b, c: a * b + c,
    ops.FEQ: lambda a, b: a == b,
    ops.FNE: lambda a, b: a != b,
}


def exactly(value, inputs):
    if value.op is None:
        lane = inputs.get(value, value).values[0]
        return Fraction(lane) if np.isfinite(lane) else lane
    return WITHOUT_ROUNDING[value.op.code](*[exactly(v, inputs) for v in value.op.operands])


def named(rules):
    return pytest.mark.parametrize("rule", rules, ids=[rule.name for rule in rules])


@named([*EXACT.rules, *(rule for rule in RELAXED if not rule.needs)])
def test_a_rule_without_flags_changes_no_bit(rule):
    for instance in instances(rule, 6):
        new = instance.rewritten()
        for _ in range(12):
            inputs = {
                p: constant(p.type, number(instance.rng, p.type)) for p in instance.body.params
            }
            assert bits(computed(new, inputs)) == bits(computed(instance.result, inputs))


@named(RELAXED)
def test_a_relaxed_rule_holds_in_exact_arithmetic(rule):
    for instance in instances(rule, 4):
        new = instance.rewritten()
        inputs = {p: constant(p.type, instance.rng.gauss(0, 9)) for p in instance.body.params}
        expected = exactly(instance.result, inputs)
        rounds_a_constant = any(isinstance(v, Constant) for v in instance.bound.values())
        tolerance = abs(expected) / 2 ** (23 if new.type is F32 else 52) if rounds_a_constant else 0
        assert abs(exactly(new, inputs) - expected) <= tolerance


@named(relaxed.CONTRACTIONS.rules)
def test_a_contraction_rounds_once(rule):
    for instance in instances(rule, 4):
        new = instance.rewritten()
        inputs = {p: constant(p.type, instance.rng.gauss(0, 9)) for p in instance.body.params}
        once = gmpy2.mpfr(
            gmpy2.mpq(exactly(instance.result, inputs)), 24 if new.type is F32 else 53
        )
        assert float(computed(new, inputs)[0]) == float(once)


def consumed_count(pattern):
    return isinstance(pattern, Node) and 1 + sum(map(consumed_count, pattern.operands))


@named([rule for rule in RELAXED if rule.needs])
def test_a_rule_needs_each_flag_on_each_operation(rule):
    (instance,) = instances(rule, 1)
    assert len(instance.ops) == consumed_count(rule.pattern)
    for op in instance.ops:
        for flag in rule.needs:
            op.flags = EVERY_FLAG & ~flag
            assert instance.match() is None
        op.flags = rule.needs
        assert instance.match() is not None


@named(relaxed.CONTRACTIONS.rules)
def test_a_result_carries_the_flags_that_all_had(rule):
    (instance,) = instances(rule, 1)
    instance.ops[-1].flags = Flags.CONTRACT | Flags.NSZ | Flags.ARCP
    for op in instance.ops[:-1]:
        op.flags = Flags.CONTRACT | Flags.NSZ | Flags.NNAN
    assert instance.rewritten().op.flags == Flags.CONTRACT | Flags.NSZ
