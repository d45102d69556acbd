"""The intrinsics on integers, at any width up to 128 bits and on vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from fmatic.frontends.llvm import arithmetic, wide
from fmatic.frontends.llvm.types import WORD, Type, Wide, integer, simple
from fmatic.frontends.llvm.values import Emitter, Intrinsic, Operand
from fmatic.ir import ops
from fmatic.ir.core import Value, constant
from fmatic.ir.types import I8

_TWO_WORDS = integer(128)


class _Integers:
    """LLVM's instructions on one type. A Python number stands for a constant."""

    def __init__(self, e: Emitter, type: Type) -> None:
        self.e, self.type = e, type
        self.width = sum(leaf.width for _, leaf in type.leaves)
        self.largest = (1 << self.width - 1) - 1  # as a signed number

    def of(self, x: Operand | int) -> Operand:
        if isinstance(x, Operand):
            return x
        leaves = enumerate(leaf for _, leaf in self.type.leaves)
        return Operand(
            self.type,
            [constant(leaf.held, (x >> 64 * n) % (1 << leaf.width)) for n, leaf in leaves],
        )

    def do(self, name: str, a: Operand | int, b: Operand | int) -> Operand:
        return Operand(self.type, wide.whole(self.e, name, self.of(a), self.of(b)))

    def test(self, predicate: str, a: Operand | int, b: Operand | int) -> Value:
        return wide.compare(self.e, predicate, self.of(a), self.of(b))

    def select(self, condition: Value, a: Operand | int, b: Operand | int) -> Operand:
        pairs = zip(self.of(a).values, self.of(b).values, strict=True)
        return Operand(self.type, [self.e.select(condition, *pair) for pair in pairs])

    def cast(self, name: str, x: Operand) -> Operand:
        return Operand(self.type, wide.cast(self.e, name, x, self.type))

    def words(self, x: Operand) -> list[Value]:
        """The low one first, each extended with zeros. Only a `Wide` has two."""
        whole = _Integers(self.e, _TWO_WORDS).cast("zext", x) if isinstance(x.type, Wide) else None
        return list(whole.values) if whole else [self.e.unsigned(x)]

    def from_word(self, word: Value) -> Operand:
        if isinstance(self.type, Wide):
            return self.cast("zext", Operand(WORD, [word]))
        return Operand(self.type, [self.e.truncated(word, simple(self.type))])


def _extreme(name: str, n: _Integers, a: Operand, b: Operand) -> Operand:
    if not isinstance(n.type, Wide):
        return Operand(n.type, [arithmetic.whole(n.e, ops.named(name), a, b)])
    return n.select(n.test(name[0] + ("lt" if name.endswith("min") else "gt"), a, b), a, b)


def _abs(n: _Integers, x: Operand) -> Operand:
    return _extreme("smax", n, x, n.do("sub", 0, x))


def _overflowing(name: str, n: _Integers, a: Operand, b: Operand) -> tuple[Operand, Value]:
    """The wrapped result of `sadd`, `umul` and the like, and whether it wrapped."""
    signed, operation = name[0] == "s", name[1:]
    value = n.do(operation, a, b)
    if operation == "mul":
        wraps = _wide_product_wraps if isinstance(n.type, Wide) else partial(_product_wraps, value)
        return value, wraps(signed, n, a, b)
    if not signed:
        return value, n.test("ult", *((value, a) if operation == "add" else (a, b)))
    moved = n.test("slt", *((value, a) if operation == "add" else (a, value)))
    return value, n.e.apply(ops.XOR, moved, n.test("slt", b, 0))


def _product_wraps(product: Operand, signed: bool, n: _Integers, a: Operand, b: Operand) -> Value:
    """It is right if dividing it gives the other factor back."""
    special = n.test("ule", n.do("add", a, int(signed)), int(signed))
    wrong = n.test("ne", n.do("sdiv" if signed else "udiv", product, n.select(special, 1, a)), b)
    negated_least = n.e.apply(ops.AND, n.test("slt", a, 0), n.test("eq", b, ~n.largest))
    return n.e.select(special, negated_least, wrong)


def _wide_product_wraps(signed: bool, n: _Integers, a: Operand, b: Operand) -> Value:
    """Multiplies the magnitudes word by word, since a division would need a library."""
    e, whole = n.e, _Integers(n.e, _TWO_WORDS)
    x, y = (whole.cast("zext", _abs(n, factor) if signed else factor) for factor in (a, b))
    (x0, x1), (y0, y1) = (map(whole.from_word, factor.values) for factor in (x, y))
    crossed = whole.do("add", whole.do("mul", x0, y1), whole.do("mul", x1, y0))
    upper = whole.do("add", crossed, whole.do("lshr", whole.do("mul", x0, y0), 64))
    limit = whole.of(2 * n.largest + 1)
    if signed:
        limit = whole.select(n.test("slt", n.do("xor", a, b), 0), n.largest + 1, n.largest)
    causes = (
        e.apply(ops.AND, whole.test("ne", x1, 0), whole.test("ne", y1, 0)),
        whole.test("uge", upper, 1 << 64),
        whole.test("ugt", whole.do("mul", x, y), limit),
    )
    return reduce(partial(e.apply, ops.OR), causes)


def _clamped(name: str, n: _Integers, a: Operand, b: Operand) -> Operand:
    value, wrapped = _overflowing(name, n, a, b)
    if name[0] == "u":
        return n.select(wrapped, -(name == "uadd"), value)
    return n.select(wrapped, n.do("xor", n.do("ashr", a, n.width - 1), n.largest), value)


def _funnel(left: bool, n: _Integers, high: Operand, low: Operand, count: Operand) -> Operand:
    last = n.width - 1
    # The rest is one short, so that no shift is by the whole width.
    if n.width.bit_count() == 1:
        count = n.do("and", count, last)
        rest = n.do("xor", count, last)
    else:
        count = n.do("urem", count, n.width)
        rest = n.do("sub", last, count)
    if left:
        return n.do("or", n.do("shl", high, count), n.do("lshr", n.do("lshr", low, 1), rest))
    return n.do("or", n.do("shl", n.do("shl", high, 1), rest), n.do("lshr", low, count))


def _ones(n: _Integers, x: Operand) -> Operand:
    return n.from_word(reduce(n.e.add, (n.e.apply(ops.POPCNT, word) for word in n.words(x))))


def _zeros(code: ops.Opcode, n: _Integers, x: Operand) -> Operand:
    """The leading or the trailing ones."""
    e, words = n.e, n.words(x)
    spare = len(words) * words[0].type.bits - n.width
    first, *others = words[::-1] if code is ops.CLZ else words
    count = e.apply(code, first)
    for word in others:
        count = e.select(e.integer(ops.EQ, first, 0), e.add(e.apply(code, word), 64), count)
    if spare:
        count = e.sub(count, spare) if code is ops.CLZ else e.integer(ops.UMIN, count, n.width)
    return n.from_word(count)


def _reversed(unit: int, n: _Integers, x: Operand) -> Operand:
    words = [_reversed_word(unit, n.e, word) for word in reversed(n.words(x))]
    spare = len(words) * words[0].type.bits - n.width
    if len(words) == 1:
        return n.from_word(n.e.integer(ops.LSHR, words[0], spare))
    return n.cast("trunc", _Integers(n.e, _TWO_WORDS).do("lshr", Operand(_TWO_WORDS, words), spare))


def _reversed_word(unit: int, e: Emitter, x: Value) -> Value:
    """Swaps neighbouring groups of `unit` bits, then pairs of those, and so on."""
    while unit < x.type.bits:
        mask = ((1 << x.type.bits) - 1) // ((1 << unit) + 1)
        up = e.integer(ops.SHL, e.integer(ops.AND, x, mask), unit)
        x = e.apply(ops.OR, up, e.integer(ops.AND, e.integer(ops.LSHR, x, unit), mask))
        unit *= 2
    return x


def _of(arity: int, compute: Callable[..., Operand]) -> Intrinsic:
    return lambda e, type, arguments: compute(_Integers(e, type), *arguments[:arity]).values


def _with_overflow(name: str, e: Emitter, _: Type, arguments: Sequence[Operand]) -> list[Value]:
    value, wrapped = _overflowing(name, _Integers(e, arguments[0].type), *arguments)
    return [*value.values, wrapped]


def _three_way(sign: str, e: Emitter, result: Type, arguments: Sequence[Operand]) -> list[Value]:
    above, below = (e.resized(wide.compare(e, sign + p, *arguments), I8) for p in ("gt", "lt"))
    type = simple(result)
    return [e.truncated(e.resized(e.sub(above, below), type.held.element, ops.SEXT), type)]


_WRAPPING = ("sadd", "uadd", "ssub", "usub", "smul", "umul")

ON_INTEGERS: dict[str, Intrinsic] = {
    **{name: _of(2, partial(_extreme, name)) for name in ("smin", "smax", "umin", "umax")},
    **{f"{name}.with.overflow": partial(_with_overflow, name) for name in _WRAPPING},
    **{f"{name}.sat": _of(2, partial(_clamped, name)) for name in _WRAPPING[:4]},
    "scmp": partial(_three_way, "s"),
    "ucmp": partial(_three_way, "u"),
    "abs": _of(1, _abs),
    "ctlz": _of(1, partial(_zeros, ops.CLZ)),
    "cttz": _of(1, partial(_zeros, ops.CTZ)),
    "ctpop": _of(1, _ones),
    "fshl": _of(3, partial(_funnel, True)),
    "fshr": _of(3, partial(_funnel, False)),
    "bswap": _of(1, partial(_reversed, 8)),
    "bitreverse": _of(1, partial(_reversed, 1)),
}
