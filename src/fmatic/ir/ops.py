"""The table of operations: each one's typing, effect and evaluation.

A typing reads `operands -> results`. Within it, one letter is one type:

    T  any type                      F  f32 or f64, scalar or vector
    I  integer, scalar or vector     L  integer or bool, scalar or vector
    C  integer, bool or pointer, scalar or vector
    H  any float, scalar or vector   V  any vector           e  the element of V
    M  bool                          J, G, W  a second integer or bool, float, or any type

All but `V`, `e` and `W` have the same number of lanes. A type's own name stands for itself, and
`*` for the rest, which the operation's comment describes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

import numpy as np

from fmatic.ir import evaluate as ev
from fmatic.ir.evaluate import Lanes, as_unsigned


class Effect:
    """Not an `Enum`, whose members are slow to read on Python 3.11: every walk reads these."""

    PURE: Final = object()  # may be moved, repeated or dropped
    PARTIAL: Final = object()  # pure, but may fault on operands that the program never gives it
    READ: Final = object()
    WRITE: Final = object()
    ORDERED: Final = object()  # stays, and keeps its place among writes and others of its kind
    CALL: Final = object()  # may read and write anything that it can reach, and fail a check
    FRESH: Final = object()  # dropped if unused, but two are never the same value
    NESTED: Final = object()  # whatever its regions do
    TERMINATOR: Final = object()


class Opcode:
    """One row. `evaluate` takes the operands' lanes; `fmatic.ir.fold` fits them to the result."""

    __slots__ = ("commutes", "effect", "evaluate", "name", "typing")

    def __init__(
        self,
        name: str,
        typing: str,
        evaluate: Callable[..., Lanes] | None = None,
        effect: object = Effect.PURE,
        *,
        commutes: bool = False,
    ) -> None:
        self.name = name
        self.typing = typing
        self.evaluate = evaluate
        self.effect = effect
        self.commutes = commutes  # in its first two operands
        BY_NAME[name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return named, (self.name,)


BY_NAME: dict[str, Opcode] = {}


def named(name: str) -> Opcode:
    return BY_NAME[name]


# Floats. Each rounds to nearest even, and carries its own flags.
FADD = Opcode("fadd", "F F -> F", np.add, commutes=True)
FSUB = Opcode("fsub", "F F -> F", np.subtract)
FMUL = Opcode("fmul", "F F -> F", np.multiply, commutes=True)
FDIV = Opcode("fdiv", "F F -> F", np.divide)
FNEG = Opcode("fneg", "F -> F", np.negative)
FABS = Opcode("fabs", "F -> F", np.abs)
SQRT = Opcode("sqrt", "F -> F", np.sqrt)
FMA = Opcode("fma", "F F F -> F", ev.fused_multiply_add, commutes=True)
FMULADD = Opcode("fmuladd", "F F F -> F", ev.fused_multiply_add, commutes=True)
FENCE = Opcode("fence", "F -> F", np.copy)
COPYSIGN = Opcode("copysign", "F F -> F", np.copysign)
# IEEE 754's minimum and maximum: NaN if either is, and -0 is below +0.
FMIN = Opcode("fmin", "F F -> F", ev.minimum, commutes=True)
FMAX = Opcode("fmax", "F F -> F", ev.maximum, commutes=True)
FLOOR = Opcode("floor", "F -> F", np.floor)
CEIL = Opcode("ceil", "F -> F", np.ceil)
TRUNC = Opcode("trunc", "F -> F", np.trunc)
RINT = Opcode("rint", "F -> F", np.rint)
# x times 2 to the n, rounded once, or NaN for a NaN x. The value is unspecified unless x is between
# 1/2 and 2, and n is a whole number of at most one and a half times the exponent's bias in size.
SCALE = Opcode("scale", "F F -> F", lambda x, n: np.ldexp(x, n.astype("i4")))
# Each i32 lane holds two bf16. Adds to the f32 the product of the odd ones, then that of the even
# ones: two FMAs, whose subnormal operands and results count as zero. This is x86's `vdpbf16ps`.
PAIR_DOT = Opcode("pair_dot", "I I F -> F", ev.pair_dot, commutes=True)
# The attribute names one of the elementary functions, which are listed with their arity.
MATH = Opcode("math", "F * -> F", ev.elementary)
ELEMENTARY = {
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "erf"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "arcsin", "arccos", "arctan"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"), 1),
    **dict.fromkeys(("power", "arctan2", "hypot", "fmod"), 2),
}
SLOW = frozenset((FDIV, SQRT, MATH))  # each takes as long as many additions

# The first operand's value, with the second's derivative.
STEER = Opcode("steer", "H H -> H", lambda value, source: np.copy(value))
# A derivative times a partial one. The first may take a constant zero for no term at all, and the
# second is zero wherever its first operand is. All three last only until derivatives are expanded.
TIMES = Opcode("times", "F F -> F", np.multiply)
ZERO_TIMES = Opcode("zero_times", "F F -> F", lambda a, b: a * np.where(a == 0, 0, b))
# For second derivatives at repeated eigenvalues, as `opt/derive/limits.py` explains. `pole m, gap,
# near` is `m² / gap` at `m = 0`. `spread x, rate` is `x`, and moves at that rate along a probe.
# `slope x` is the rate at which `x` then moves.
POLE = Opcode("pole", "F F F -> F", lambda m, gap, near: np.zeros_like(m))
SPREAD = Opcode("spread", "F F -> F", lambda x, rate: np.copy(x))
SLOPE = Opcode("slope", "F -> F", np.zeros_like)

# Integers wrap. A shift by the type's width or more gives an unspecified value. A division by
# zero, or of the least integer by -1, must never run: front ends check first.
ADD = Opcode("add", "I I -> I", np.add, commutes=True)
SUB = Opcode("sub", "I I -> I", np.subtract)
MUL = Opcode("mul", "I I -> I", np.multiply, commutes=True)
# The upper half of the whole product.
SMUL_HIGH = Opcode("smul_high", "I I -> I", ev.high_product, commutes=True)
UMUL_HIGH = Opcode("umul_high", "I I -> I", as_unsigned(ev.high_product), commutes=True)
SDIV = Opcode("sdiv", "I I -> I", ev.signed_quotient, Effect.PARTIAL)
SREM = Opcode("srem", "I I -> I", np.fmod, Effect.PARTIAL)
UDIV = Opcode("udiv", "I I -> I", as_unsigned(np.floor_divide), Effect.PARTIAL)
UREM = Opcode("urem", "I I -> I", as_unsigned(np.remainder), Effect.PARTIAL)
AND = Opcode("and", "L L -> L", np.bitwise_and, commutes=True)
OR = Opcode("or", "L L -> L", np.bitwise_or, commutes=True)
XOR = Opcode("xor", "L L -> L", np.bitwise_xor, commutes=True)
SHL = Opcode("shl", "I I -> I", as_unsigned(np.left_shift))
LSHR = Opcode("lshr", "I I -> I", as_unsigned(np.right_shift))
ASHR = Opcode("ashr", "I I -> I", np.right_shift)
SMIN = Opcode("smin", "I I -> I", np.minimum, commutes=True)
SMAX = Opcode("smax", "I I -> I", np.maximum, commutes=True)
UMIN = Opcode("umin", "I I -> I", as_unsigned(np.minimum), commutes=True)
UMAX = Opcode("umax", "I I -> I", as_unsigned(np.maximum), commutes=True)
CLZ = Opcode("clz", "I -> I", ev.count_bits(lambda bits: len(bits) - len(bits.lstrip("0"))))
CTZ = Opcode("ctz", "I -> I", ev.count_bits(lambda bits: len(bits) - len(bits.rstrip("0"))))
POPCNT = Opcode("popcnt", "I -> I", ev.count_bits(lambda bits: bits.count("1")))

# Comparisons. "Greater" swaps the operands; only `fne` is true of a NaN.
EQ = Opcode("eq", "C C -> M", np.equal, commutes=True)
NE = Opcode("ne", "C C -> M", np.not_equal, commutes=True)
SLT = Opcode("slt", "I I -> M", np.less)
SLE = Opcode("sle", "I I -> M", np.less_equal)
ULT = Opcode("ult", "I I -> M", as_unsigned(np.less))
ULE = Opcode("ule", "I I -> M", as_unsigned(np.less_equal))
FEQ = Opcode("feq", "F F -> M", np.equal, commutes=True)
FNE = Opcode("fne", "F F -> M", np.not_equal, commutes=True)
FLT = Opcode("flt", "F F -> M", np.less)
FLE = Opcode("fle", "F F -> M", np.less_equal)
SELECT = Opcode("select", "M T T -> T", np.where)

# Conversions. A float out of an integer's range gives an unspecified value. Integers convert to
# and from f32 and f64 only, and a 16-bit float to and from those two.
SEXT = Opcode("sext", "L -> J", lambda x: -x.astype("i1") if x.dtype == bool else x)
ZEXT = Opcode("zext", "L -> J", ev.unsigned)
NARROW = Opcode("narrow", "I -> J", np.copy)  # keeps the low bits; never to bool
FCONVERT = Opcode("fconvert", "H -> G", np.copy)
SITOFP = Opcode("sitofp", "I -> F", np.copy)
UITOFP = Opcode("uitofp", "I -> F", ev.unsigned)
FPTOSI = Opcode("fptosi", "F -> I", lambda x: x.astype("i8"))
FPTOUI = Opcode("fptoui", "F -> I", lambda x: x.astype("u8"))
BITCAST = Opcode("bitcast", "T -> W", np.copy)  # of equal size, and not bool

# Vectors. The attribute of `extract` and `insert` is the lane. That of `shuffle` is a tuple with
# one pick for each lane of the result, which may be wider or narrower than the operands: a lane of
# the first operand, a lane of the second counted on from the first's, or -1 for any value.
SPLAT = Opcode("splat", "e -> V", np.copy)
EXTRACT = Opcode("extract", "V -> e", lambda x, lane: x[lane : lane + 1])
INSERT = Opcode("insert", "V e -> V", ev.insert)
SHUFFLE = Opcode("shuffle", "V V -> W", ev.shuffle)
ANY = Opcode("any", "M -> bool", lambda mask: mask.any(keepdims=True))

# Pointers. `element base, (subscript, stride)...` is base + sum of subscript * stride, all i64,
# strides in bytes. It promises that where a base is written, equal strides with different
# subscripts reach different elements. `offset` adds bytes and promises nothing.
ELEMENT = Opcode("element", "ptr * -> ptr", lambda p, *t: sum(map(np.multiply, t[::2], t[1::2]), p))
OFFSET = Opcode("offset", "ptr i64 -> ptr", np.add)
# That many aligned bytes of unspecified content, alive until the region ends.
BUFFER_ALIGNMENT = 64
BUFFER = Opcode("buffer", "i64 -> ptr", effect=Effect.FRESH)
# Its operand, as a root that no other root overlaps: a buffer that has moved to the heap.
CLAIM = Opcode("claim", "ptr -> ptr", effect=Effect.FRESH)
# The address of a word that holds null or a block from `malloc`, from the start. Whatever it holds
# when the function leaves, by a return or a failed check, is freed.
OWNER = Opcode("owner", "-> ptr", effect=Effect.FRESH)

# Memory. The pointer comes first and the attribute is an `Access`. Nothing needs alignment or
# traps. A lane whose mask is false touches nothing, and loads zero. The lanes of a gather or
# scatter lie at signed byte distances (i32 or i64) from the pointer; the highest lane writes last.
LOAD = Opcode("load", "ptr -> T", effect=Effect.READ)
MASKED_LOAD = Opcode("masked_load", "ptr M -> T", effect=Effect.READ)
GATHER = Opcode("gather", "ptr I M -> T", effect=Effect.READ)
STORE = Opcode("store", "ptr T ->", effect=Effect.WRITE)
MASKED_STORE = Opcode("masked_store", "ptr T M ->", effect=Effect.WRITE)
SCATTER = Opcode("scatter", "ptr T I M ->", effect=Effect.WRITE)
PREFETCH = Opcode("prefetch", "ptr ->", effect=Effect.ORDERED)  # of any address at all
ACCESSES = frozenset((LOAD, MASKED_LOAD, GATHER, STORE, MASKED_STORE, SCATTER, PREFETCH))
# Sequentially consistent, without an attribute; gives the old value.
ATOMIC_ADD = Opcode("atomic_add", "ptr i64 -> i64", effect=Effect.CALL)
# The same, for a word that takes the last operand only if it equals the one before.
COMPARE_SWAP = Opcode("compare_swap", "ptr i64 i64 -> i64", effect=Effect.CALL)
DRAIN = Opcode("drain", "->", effect=Effect.CALL)  # orders earlier streaming stores
# Its operand, as a value that is unknown until here and must be ready by here. Arithmetic between
# two of these keeps its place among the calls that change or read the floating-point environment.
PIN = Opcode("pin", "T -> T", effect=Effect.CALL)

# Unless the condition holds, leaves the function and its callers with the attribute, a `Site`.
# Up to two i64 may follow, for the site's `detail`.
CHECK = Opcode("check", "bool * ->", effect=Effect.ORDERED)
# Unless the condition holds, stores the number. Only a volatile load reads it, and of several
# such stores any may be the last, so loops and threads need not keep their order.
FLAG = Opcode("flag", "bool ptr i32 ->", effect=Effect.ORDERED)
# The callee is a `Symbol`, or any pointer to a C function. The attribute may be a `Passing`.
CALL = Opcode("call", "ptr * -> *", effect=Effect.CALL)

# `for count, initial...` runs its region (index, carried...) for index 0 to count - 1, or never.
# What the region yields is carried on, and at last is the result. The attribute is a `Loop`.
FOR = Opcode("for", "i64 * -> *", effect=Effect.NESTED)
# `loop initial...` runs its region (carried...) once, and again at each jump to it.
LOOP = Opcode("loop", "* -> *", effect=Effect.NESTED)
# `block` runs its region once. A jump to it ends it early, and gives its results.
BLOCK = Opcode("block", "-> *", effect=Effect.NESTED)
# `if` always has two regions. A `Site`, as a lowered check keeps, marks the second as rare.
IF = Opcode("if", "bool -> *", effect=Effect.NESTED)

# Each runs its region once. The region's parameters are the first operands, as the only pointers
# whose memory has derivatives. For each direction, as many again follow: *shadows* of the same
# layout. `forward` reads the tangents of what the region reads, and writes those of what it writes.
# `reverse` uses up the cotangents of what it writes, and adds to those of what it reads. The region
# writes each element of a parameter at most once, and does not read it again.
FORWARD = Opcode("forward", "* ->", effect=Effect.NESTED)
REVERSE = Opcode("reverse", "* ->", effect=Effect.NESTED)
DERIVING = frozenset((FORWARD, REVERSE, STEER, TIMES, ZERO_TIMES, POLE, SPREAD, SLOPE))

# Every region ends with exactly one of these. A function's body does not yield.
YIELD = Opcode("yield", "* ->", effect=Effect.TERMINATOR)
# The attribute is a `loop` or `block` that encloses the jump, at any depth.
JUMP = Opcode("jump", "* ->", effect=Effect.TERMINATOR)
RETURN = Opcode("return", "* ->", effect=Effect.TERMINATOR)
UNREACHABLE = Opcode("unreachable", "->", effect=Effect.TERMINATOR)
