"""Seeded random kernels on Python's and NumPy's scalars, mixed freely and near their limits.

Nothing here tries to make a program that works. A kernel has to give Python's answer, or raise
for a reason that the docs allow.
"""

import ast
import math
import operator
import random
import warnings
from contextlib import suppress

import numpy as np

import fmatic as fm
from tests.harness.random_kernels import from_text

DTYPES = ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")
POWERS = (7, 8, 15, 16, 24, 31, 32, 53, 62, 63)
FLOATS = (0.0, -0.0, 0.1, 0.5, -1.5, 2.5, 2.675, 255.5, 1e10, 2.0**53, 2.0**63, -1e19, 1e300)
ODD_FLOATS = (math.inf, -math.inf, math.nan)
MASKS = ("255", "0xFFFFFFFF", "0x7FFFFFFFFFFFFFFF", "0xFFFFFFFFFFFFFFFF")
VARIABLES = ("a", "b", "c", "d")
# What Python says where a kernel gives IEEE 754's answer.
_OF_FLOATS = ("math domain", "math range")
_DIVISIONS = {ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"}


def random_number_kernel(seed):
    """The text of a function `f`, and arguments for it."""
    writer = _Writer(random.Random(f"numbers {seed}"))
    pick = writer.pick
    length = pick(0, 1, 3, 5, 19, 70, 130)
    dtypes = [pick(*DTYPES, "u1", "i4", "i8", "f4") for _ in range(3)]
    x, y = (np.array([writer.of_type(t) for _ in range(length)], t) for t in dtypes[:2])
    scalars = writer.integer(), writer.integer(), writer.real(), writer.of_type(pick(*DTYPES))
    lines = [
        "def f(x, y, out, n, m, p, z):",
        f"    {', '.join(VARIABLES)} = {', '.join(writer.start() for _ in VARIABLES)}",
        *writer.block(1),
        f"    return {writer.number(1)}, {', '.join(writer.random.sample(VARIABLES, 2))}",
    ]
    return "\n".join(lines) + "\n", (x, y, np.zeros(length + 1, dtypes[2]), *scalars)


class _Writer:
    def __init__(self, source):
        self.random = source
        self.wildness = source.choice([0.02, 0.1, 0.4])  # the share of values near a limit
        self.is_whole = source.random() < 0.35  # whether it keeps to Python's integers
        self.indices = []

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        option = self.random.choice(options)
        return option() if callable(option) else option

    def integer(self):
        if not self.chance(self.wildness):
            return self.random.randint(-3, 12)
        number = self.pick(1, 1, -1) * (2 ** self.pick(*POWERS) + self.random.randint(-2, 1))
        return min(max(number, -(2**63)), 2**63 - 1)

    def real(self):
        if self.chance(self.wildness):
            return self.pick(*FLOATS, *ODD_FLOATS)
        return round(self.random.uniform(-9, 99), 2)

    def of_type(self, dtype):
        kind = np.dtype(dtype)
        if kind.kind in "fb":
            with np.errstate(over="ignore"):
                return kind.type(self.real() if kind.kind == "f" else self.chance(0.5))
        low, high = np.iinfo(kind).min, np.iinfo(kind).max
        edge = self.pick(low, low + 1, high, high - 1, high // 2 + 1)
        return kind.type(
            edge if self.chance(self.wildness) else self.random.randint(max(low, -3), 99)
        )

    def literal(self):
        if self.is_whole or self.chance(0.6):
            return f"({self.integer()})"
        return f"({self.pick(*FLOATS[:8], 1.0, 3.0, True)})"

    def start(self):
        return self.pick(self.literal, "0", "1", "n", *() if self.is_whole else ("0.0", "p", "z"))

    def leaf(self):
        if self.indices and self.chance(0.4):
            i = self.pick(*self.indices)
            return self.pick(
                i, *[f"int({x}[{i}])" if self.is_whole else f"{x}[{i}]" for x in "xxy"]
            )
        return self.pick(*VARIABLES, *VARIABLES, self.literal, self.start, "m")

    def number(self, depth=2):
        if not depth or self.chance(0.2):
            return self.leaf()
        a, b = self.number(depth - 1), self.number(depth - 1)
        if self.chance(0.45):
            return f"({a} {self.pick(*'++--**')} {b})"
        if self.chance(0.35):
            return self.pick(
                f"max({a}, {b})", f"min({a}, {b})", f"abs({a})", f"(-{a})", f"({a} or {b})",
                lambda: f"({a} if {self.test()} else {b})", f"({a} // {b})", f"({a} % {b})",
                f"({a}, {b}, 3)[n % 3]",
            )  # fmt: skip
        if self.is_whole or self.chance(0.25):
            a, b = (x if self.is_whole or self.chance(0.2) else f"int({x})" for x in (a, b))
            return self.pick(
                f"({a} & {self.pick(*MASKS)})", f"({a} & {b})", f"({a} | {b})", f"({a} ^ {b})",
                f"(~{a})", f"({a} << ({b} % 70))", f"({a} >> ({b} % 70))", f"({a} << 13)",
                f"({a} % 2**{self.pick(8, 32, 63, 64)})", f"({a} ** ({b} % 5))", f"({a} ** 3)",
                f"pow({a}, abs({b}), m)", f"({a}).bit_length()", f"math.gcd({a}, {b})",
                f"({a} * 0x9E3779B97F4A7C15 & {MASKS[-1]})", f"round({a}, -{self.pick(1, 2)})",
                f"int({a} / {b})",
            )  # fmt: skip
        return self.pick(
            f"({a} / {b})", f"({a} / {b})", f"int({a})", f"float({a})", f"round({a})",
            f"round(float({a}), {self.pick(-1, 0, 1, 2, 5)})", f"math.floor({a})",
            f"math.sqrt(abs({a}))", f"math.copysign({a}, {b})", f"({a} < {b})", f"({a} == {b})",
            f"np.{np.dtype(self.pick(*DTYPES)).name}({a})", f"np.maximum({a}, {b})",
            f"np.sqrt(abs({a}))", f"isinstance({a}, (int, np.float32))", f"sum(({a}, {b}))",
        )  # fmt: skip

    def test(self):
        return f"{self.number(1)} {self.pick('<', '<=', '>', '==', '!=')} {self.number(0)}"

    def block(self, depth):
        return [line for _ in range(self.pick(1, 2, 2, 3)) for line in self.statement(depth)]

    def statement(self, depth):
        pad, name = "    " * depth, f"i{depth}"
        if depth < 3 and self.chance(0.2 if self.indices else 0.5):
            head = [f"for {name} in range({self.pick('len(x)', 'len(x)', 'min(n, len(x))')}):"]
            if self.chance(0.2):
                head = [f"{name} = len(x)", f"while {name} > 0:", f"    {name} -= 1"]
            self.indices.append(name)
            body = self.block(depth + 1)
            self.indices.pop()
            return [pad + line for line in head] + body
        if depth < 4 and self.chance(0.25):
            lines = [f"{pad}if {self.test()}:", *self.block(depth + 1)]
            if self.indices and self.chance(0.2):
                lines.append(f"{pad}    {self.pick('break', 'continue')}")
            return lines + ([f"{pad}else:", *self.block(depth + 1)] if self.chance(0.3) else [])
        target = (
            f"out[{self.pick(*self.indices, '-1')}]" if self.chance(0.2) else self.pick(*VARIABLES)
        )
        return [f"{pad}{target} {self.pick('=', '=', '+=', '+=', '-=', '*=')} {self.number()}"]


class _Undecided(Exception):
    """The docs let a kernel differ from Python on this input."""


class _Witness(ast.NodeTransformer):
    """Runs a program in Python, and sees every value that it computes."""

    def __init__(self):
        self.is_beyond_64_bits = False  # so a kernel may raise `OverflowError`
        self.has_wild_float = False  # which NumPy's casts to an integer leave undefined
        self.has_wrapped = False  # a NumPy scalar of under 64 bits

    def visit_AugAssign(self, node):
        old = ast.parse(ast.unparse(node.target), mode="eval").body
        return self.visit(ast.Assign([node.target], ast.BinOp(old, node.op, node.value)))

    def visit_BinOp(self, node):
        node = self.generic_visit(node)
        if name := _DIVISIONS.get(type(getattr(node, "op", None))):
            operands = [ast.Constant(name), node.left, node.right]
            node = ast.Call(ast.Name("divide", ast.Load()), operands, [])
        return ast.Call(ast.Name("see", ast.Load()), [node], [])

    visit_UnaryOp = visit_Call = visit_BinOp

    def visit_Assign(self, node):
        return ast.Assign(
            node.targets, ast.Call(ast.Name("see", ast.Load()), [self.visit(node.value)], [])
        )

    def divide(self, name, a, b):
        try:
            return getattr(operator, name)(a, b)
        except ZeroDivisionError:
            if float in (type(a), type(b)):
                raise _Undecided from None
            raise

    def see(self, value):
        events, self.caught[:] = [str(warning.message) for warning in self.caught], []
        if isinstance(value, int):
            self.is_beyond_64_bits |= not -(2**63) < value < 2**63
        if isinstance(value, (float, np.floating)):
            self.has_wild_float |= not 0 <= float(value) < 2**31
        if isinstance(value, np.integer) and value.itemsize < 8:
            self.has_wrapped |= any("overflow" in event for event in events)
        is_huge = isinstance(value, int) and value.bit_length() > 900
        if is_huge or any("invalid value encountered in cast" in event for event in events):
            raise _Undecided
        return value

    def run(self, text, arguments):
        namespace = {"np": np, "math": math, "see": self.see, "divide": self.divide}
        tree = ast.fix_missing_locations(self.visit(ast.parse(text)))
        exec(compile(tree, "<witness>", "exec"), namespace)
        with warnings.catch_warnings(record=True, action="always") as self.caught:
            answer = _answer(namespace["f"], arguments)
            self.see(None)
        if isinstance(answer, Exception) and any(words in str(answer) for words in _OF_FLOATS):
            raise _Undecided
        return answer


def _answer(function, arguments):
    try:
        return function(*arguments)
    except (ArithmeticError, AttributeError, TypeError, ValueError, fm.CompileError) as error:
        return error


def _assert_same_number(found, expected):
    """One of Python's may come back in the type of the NumPy scalar that it could have been."""
    a, b = (x.item() if isinstance(x, np.generic) else x for x in (found, expected))
    assert a == b or (a != a and b != b), (found, expected)
    assert type(found) is type(expected) or not isinstance(expected, np.generic), (found, expected)
    if isinstance(b, float) and b == 0:
        assert math.copysign(1, a) == math.copysign(1, b), (found, expected)


def _copies(arguments):
    return [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]


def check_numbers(text, arguments):
    """Gives what happened: "answered", "raised", "refused" or "undecided"."""
    witness, after = _Witness(), _copies(arguments)
    kernel = fm.kernel(from_text(text))
    with suppress(_Undecided):
        expected = witness.run(text, after)
        for _ in range(2):
            written = _copies(arguments)
            with warnings.catch_warnings(record=True, action="always") as caught:
                found = _answer(kernel, written)
            if isinstance(found, fm.CompileError):
                assert found.location.line and found.__cause__ is None, found
                return "refused"
            if isinstance(found, Exception):
                is_excused = witness.is_beyond_64_bits and type(found) is OverflowError
                is_excused |= witness.has_wild_float and "float" in str(found)
                assert is_excused or isinstance(expected, Exception), (found, found.__notes__)
                return "raised"
            assert not isinstance(expected, Exception), (found, expected)
            for pair in zip([*found, *written[2]], [*expected, *after[2]], strict=True):
                _assert_same_number(*pair)
            overflows = [x for x in caught if "overflow" in str(x.message)]
            assert len(overflows) <= witness.has_wrapped <= len(caught), (
                caught,
                witness.has_wrapped,
            )
        return "answered"
    return "undecided"
