"""The types of WebAssembly's numeric instructions, read from their names, and values to try."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from fmatic.frontends.wasm.opcodes import NAMES

_UNARY = (
    "eqz|clz|ctz|popcnt|abs|neg|ceil|floor|trunc|nearest|sqrt|wrap|extend|convert|demote|promote"
    "|reinterpret|splat|not|any_true|all_true|bitmask|extadd|extract|relaxed_trunc"
)
_TERNARY = "bitselect|relaxed_(n?madd|laneselect|dot.*add)"
_GIVES_I32 = r"i\d+\.(eq|ne|[lg][te])|f\d+\.(eq|ne$|[lg][te])|.*(_true|bitmask)"
_QUIETENS = r"f\w+\.(add|sub|mul|div|sqrt|min|max|ceil|floor|trunc|nearest|demote|promote|relaxed)"
_SHUFFLE = " 0 17 2 31 4 4 22 7 15 9 26 11 12 1 14 16"


@dataclass(frozen=True)
class Numeric:
    name: str
    text: str  # with any immediates
    operands: tuple[str, ...]  # scalar types and vector shapes
    result_type: str

    @property
    def operand_types(self):
        return tuple(map(_type_of, self.operands))

    @property
    def quietens(self):
        return bool(re.match(_QUIETENS, self.name))


def may_trap(name):
    return bool(re.match(r"i\d+\.(div|rem|trunc_f)", name))


def _type_of(shape):
    return "v128" if "x" in shape else shape


def _numeric(name):
    owner, verb = name.replace("v128", "i32x4").split(".")
    source = re.search(r"_([if]\d+(x\d+)?)", verb)
    count = 3 if re.match(_TERNARY, verb) else 1 if re.match(_UNARY, verb) else 2
    operands, result = [source[1] if source else owner] * count, _type_of(owner)
    scalar = owner.partition("x")[0].replace("i8", "i32").replace("i16", "i32")
    if verb in ("splat", "replace_lane"):
        operands[-1] = scalar
    elif verb.startswith("extract"):
        result = scalar
    elif result == "v128" and verb.startswith(("shl", "shr")):
        operands[-1] = "i32"
    elif re.match(_GIVES_I32, name):
        result = "i32"
    immediates = " 1" if "_lane" in verb and "select" not in verb else ""
    immediates += _SHUFFLE * (verb == "shuffle")
    return Numeric(name, name + immediates, tuple(operands), result)


NUMERIC = {
    name: _numeric(name)
    for name in NAMES.values()
    if re.match(r"[ifv]\d\w*\.(?!load|store|const)", name)
}


@cache
def edge_values(shape):
    """The bits of values at which one lane of that shape is likely to go wrong."""
    kind, bits = re.match(r"([if])(\d+)", shape).groups()
    bits = int(bits)
    unsigned = f"u{bits // 8}"
    if kind == "i":
        powers = [n for n in (3, 4, 7, 8, 15, 16, 24, 31, 32, 53, 63) if n < bits]
        values = [0, 1, 2, 33, 65, 0x1234_5678_9ABC_DEF1]
        # At and just past a tie between two floats, where rounding twice would show.
        ties = [(31, 24), (53, 24), (62, 24), (63, 24), (63, 53)]
        values += [
            (1 << top) + (1 << top - digits) + past for top, digits in ties for past in (0, 1)
        ]
        values += [(1 << n) + nudge for n in powers for nudge in (-1, 0, 1)]
        return np.unique(np.array([s * v % (1 << bits) for v in values for s in (1, -1)], unsigned))
    limits = np.finfo(f"f{bits // 8}")
    values = [0, 0.3, 0.5, 1.5, 2.5, 2**23 - 0.5, 2**31 + 0.9, 2**31 + 1, 2**32 - 0.5, 2**52 - 0.5]
    values += [1 + 2**-24, 2**-150, float(np.finfo("f4").max) + 2**103] * (bits == 64)
    values += [limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan]
    plain = np.array(values, limits.dtype).view(unsigned)
    powers = np.array([1, 2**31, 2**32, 2**63, 2**64], limits.dtype).view(unsigned)
    odd_nans = plain[-2:] + 5  # one that signals, and a quiet one with a payload
    positive = np.concatenate([plain, odd_nans, powers - 1, powers, powers + 1])
    return np.unique(np.concatenate([positive, positive | np.array(1 << bits - 1, unsigned)]))


def literal(type, data):
    """The text of a constant whose bytes start `data`."""
    data = bytes(data)
    if type == "v128":
        return f"(v128.const i8x16 {' '.join(map(str, data[:16]))})"
    size = int(type[1:]) // 8
    bits = int.from_bytes(data[:size], "little")
    if type[0] == "i":
        return f"({type}.const {bits})"
    number = np.frombuffer(data, f"f{size}", 1)[0]
    if not np.isnan(number):
        return f"({type}.const {float(number).hex()})"
    payload = bits % (1 << np.finfo(number).nmant)
    return f"({type}.const {'-' * (bits >> 8 * size - 1)}nan:{payload:#x})"
