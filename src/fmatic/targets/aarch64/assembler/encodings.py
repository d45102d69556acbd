"""The table of encodings: for each instruction its syntax, with fields in `<>`, and its fixed bits.

A family is one layout of operands at all its sizes. The table gives each family its mnemonics, and
the rows of a mnemonic are made when it is first used.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, partial

from fmatic.targets.aarch64.assembler.fields import field

Rows = Iterator[tuple[str, int]]
Family = Callable[[int], Rows]

# Each is beside its opposite.
CONDITIONS = ("eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le")
LETTERS = {1: "b", 2: "h", 4: "s", 8: "d", 16: "q"}

_Q = 1 << 30  # the whole vector, and not its lower half
_FIELD = re.compile(r"<([^>]+)>")


def arrangement(lane: int, size: int = 16) -> str:
    """Of a vector with `size` bytes in use, in lanes of `lane` bytes."""
    return f"{(16 if size > 8 or lane == 8 else 8) // lane}{LETTERS[lane]}"


def _log(size: int) -> int:
    return size.bit_length() - 1


def _only(syntax: str, word: int) -> Rows:
    yield syntax, word


def _integer(syntax: str, word: int) -> Rows:
    """`R` is the kind of register, `B` its bits, and `L` the bits that count those."""
    for r, bits in (("w", 32), ("x", 64)):
        text = syntax.replace("R", r).replace("B", str(bits)).replace("L", str(_log(bits)))
        yield text, word | (bits == 64) << 31


def _bitfield(syntax: str, word: int) -> Rows:
    for wide, (text, bits) in enumerate(_integer(syntax, word)):
        yield text, bits | wide << 22 | ("left" not in syntax) * (31 + 32 * wide) << 10


def _float(syntax: str, word: int) -> Rows:
    yield syntax.replace("F", "s"), word
    yield syntax.replace("F", "d"), word | 1 << 22


def _integer_and_float(syntax: str, word: int) -> Rows:
    for text, bits in _integer(syntax, word):
        yield from _float(text, bits)


def _conditional(family: Family, word: int) -> Rows:
    for text, bits in family(word):
        for number, condition in enumerate(CONDITIONS):
            yield f"{text}, {condition}", bits ^ number << 12


def _shapes(lanes: tuple[int, ...]) -> Iterator[tuple[int, str, int]]:
    for lane in lanes:
        for size in (8, 16) if lane < 8 else (16,):
            yield lane, arrangement(lane, size), _Q * (size == 16)


def _lanewise(operands: str, lanes: tuple[int, ...], word: int) -> Rows:
    for lane, shape, whole in _shapes(lanes):
        sizing = lane // 8 if lanes is _FLOATS else _log(lane)
        syntax = ", ".join([f"v<{name}>.{shape}" for name in operands.split()])
        yield syntax, word | whole | sizing << 22


def _rotating(word: int) -> Rows:
    for syntax, bits in _lanewise("d n m", _FLOATS, word):
        yield f"{syntax}, #<u2@11x90>", bits


def _by_element(word: int) -> Rows:
    for lane, shape, whole in _shapes(_FLOATS):
        f, sized = LETTERS[lane], word | lane // 8 << 22
        factor = f"v<m>.{f}[<factor{lane}>]"
        yield f"v<d>.{shape}, v<n>.{shape}, {factor}", sized | whole
        if whole:
            yield f"{f}<d>, {f}<n>, {factor}", sized | 0x50000000


def _vector_shift(left: bool, word: int) -> Rows:
    for lane, shape, whole in _shapes(_ALL):
        amount = f"u{_log(8 * lane)}@16" if left else f"right{8 * lane}"
        yield f"v<d>.{shape}, v<n>.{shape}, #<{amount}>", word | whole | left * 8 * lane << 16


def _resizing(widens: bool, sizings: dict[int, int], word: int) -> Rows:
    """`sizings` has the bits for each size of the narrower lane."""
    for lane, sizing in sizings.items():
        shapes = arrangement(2 * lane), arrangement(lane, 8)
        yield f"v<d>.{shapes[not widens]}, v<n>.{shapes[widens]}", word | sizing


def _lane_moves(syntax: str, word: int) -> Rows:
    """`I` and `J` are lanes, `T` is the arrangement, and `R` an integer register."""
    for lane in _ALL:
        f, log = LETTERS[lane], _log(lane)
        text = syntax.replace("I", f"{f}[<u{4 - log}@{17 + log}>]").replace("T", arrangement(lane))
        text = text.replace("J", f"{f}[<u{4 - log}@{11 + log}>]").replace("R", "wx"[lane == 8])
        yield text, word | lane << 16 | _Q * (lane == 8)


def _access(registers: dict[str, tuple[int, int]], word: int) -> Rows:
    for r, (size, bits) in registers.items():
        yield f"{r}<d>, [x<N>, #<offset{size}>]", word | bits
        yield f"{r}<d>, [x<N>], #<s9@12>", word | bits | 0x400
        yield f"{r}<d>, [x<N>, x<m>]", word | bits | 0x206800
        if size > 1:
            yield f"{r}<d>, [x<N>, x<m>, lsl #<is{_log(size)}>]", word | bits | 0x207800


def _pair(word: int) -> Rows:
    for r, size, bits in _PAIRS:
        both, offset = f"{r}<d>, {r}<a>", f"#<s7@15x{size}>"
        yield f"{both}, [x<N>], {offset}", word | bits | 1 << 23
        yield f"{both}, [x<N>, {offset}]", word | bits | 2 << 23
        yield f"{both}, [x<N>, {offset}]!", word | bits | 3 << 23


def _structure(syntax: str, sizings: dict[int, int], word: int) -> Rows:
    """One element, with no offset. The address may then step past it."""
    for lane, sizing in sizings.items():
        text = syntax.replace("T", arrangement(lane))
        text = text.replace("I", f"{LETTERS[lane]}}}[<lane{lane}>]")
        yield f"{text}, [x<N>]", word | sizing
        yield f"{text}, [x<N>], #<is{lane}>", word | sizing | 0x9F0000


def _interleaved(count: int, word: int) -> Rows:
    """Whole structures of `count` elements. Only the first of the registers is encoded."""
    for lane in _ALL:
        shape, sized = arrangement(lane), word | _log(lane) << 10
        text = f"{{v<d>.{shape}{f', v<implied>.{shape}' * (count - 1)}}}"
        yield f"{text}, [x<N>]", sized
        yield f"{text}, [x<N>], #<is{16 * count}>", sized | 0x9F0000


_ALL, _NARROW, _BYTES, _FLOATS = (1, 2, 4, 8), (1, 2, 4), (1,), (4, 8)
_WHOLE = {
    **{"w": (4, 0x80000000), "x": (8, 0xC0000000), "b": (1, 0x04000000), "h": (2, 0x44000000)},
    **{"s": (4, 0x84000000), "d": (8, 0xC4000000), "q": (16, 0x04800000)},
}
_PAIRS = (
    *(("w", 4, 0), ("x", 8, 0x80000000)),
    *(("s", 4, 0x04000000), ("d", 8, 0x44000000), ("q", 16, 0x84000000)),
)
_FLOAT_TYPES = {"s": 0, "d": 1, "h": 3}
_FLOAT_SIZINGS = {2: 0, 4: 1 << 22}

# Each family's mnemonics, with their fixed bits in hexadecimal.
_TABLE: tuple[tuple[Family, str], ...] = (
    (partial(_only, ""), "nop D503201F ret D65F03C0"),
    (partial(_only, "ish"), "dmb D5033BBF"),
    (partial(_only, "#<u16@5>"), "brk D4200000"),
    (partial(_only, "x<n>"), "blr D63F0000"),
    (partial(_only, ".+<s26@0x4>"), "b 14000000 bl 94000000"),
    (
        partial(_only, ".+<s19@5x4>"),
        " ".join([f"b.{name} {0x54000000 | number:X}" for number, name in enumerate(CONDITIONS)]),
    ),
    (partial(_only, "w<d>, .+<s19@5x4>"), "cbnz 35000000"),
    (partial(_only, "x<d>, .+<s19@5x4>"), "cbnz B5000000"),
    (partial(_only, "x<d>, #<page>"), "adrp 90000000"),
    # Integers.
    (
        partial(_integer, "R<d>, R<n>, R<m>"),
        "add 0B000000 sub 4B000000 and 0A000000 orr 2A000000 eor 4A000000 mul 1B007C00 "
        "sdiv 1AC00C00 udiv 1AC00800 lsl 1AC02000 lsr 1AC02400 asr 1AC02800",
    ),
    (partial(_integer, "R<d>, R<n>, R<m>, lsl #<uL@10>"), "add 0B000000 sub 4B000000"),
    (partial(_only, "x<d>, x<n>, x<m>"), "smulh 9B407C00 umulh 9BC07C00"),
    (partial(_only, "x<D>, x<N>, x<m>, uxtx"), "add 8B206000"),
    (partial(_integer, "R<d>, R<n>, R<m>, R<a>"), "msub 1B008000"),
    (partial(_integer, "R<D>, R<N>, #<u12@10>"), "add 11000000 sub 51000000"),
    (partial(_integer, "R<D>, R<N>, #<u12@10>, lsl #<is12>"), "add 11400000 sub 51400000"),
    (partial(_integer, "R<d>, R<N>, #<u12@10>"), "subs 71000000"),
    (partial(_integer, "R<D>, R<n>, #<maskB>"), "and 12000000 orr 32000000 eor 52000000"),
    (partial(_integer, "R<n>, R<m>"), "cmp 6B00001F"),
    (partial(_integer, "R<N>, #<u12@10>"), "cmp 7100001F cmn 3100001F"),
    (partial(_integer, "R<n>, #<maskB>"), "tst 7200001F"),
    (partial(_integer, "R<d>, R<m>"), "mov 2A0003E0"),
    (partial(_integer, "R<d>, R<n>"), "clz 5AC01000 rbit 5AC00000"),
    (
        partial(_only, "x<d>, #<u16@5>, lsl #<u2@21x16>"),
        "movz D2800000 movn 92800000 movk F2800000",
    ),
    (partial(_bitfield, "R<d>, R<n>, #<leftB>"), "lsl 53000000"),
    (partial(_bitfield, "R<d>, R<n>, #<uL@16>"), "lsr 53000000 asr 13000000"),
    (partial(_only, "x<d>, x<n>, #<is0>, #<width>"), "sbfx 93400000 ubfx D3400000"),
    (partial(_conditional, partial(_only, "x<d>, x<n>, x<m>")), "csel 9A800000"),
    (partial(_conditional, partial(_only, "w<d>")), "cset 1A9F17E0"),
    # Memory.
    (partial(_access, _WHOLE), "ldr 38400000 str 38000000"),
    (partial(_access, {"w": (1, 0)}), "ldrb 38400000 strb 38000000"),
    (partial(_access, {"w": (2, 0)}), "ldrh 78400000 strh 78000000"),
    (partial(_access, {"x": (1, 0)}), "ldrsb 38800000"),
    (partial(_access, {"x": (2, 0)}), "ldrsh 78800000"),
    (partial(_access, {"x": (4, 0)}), "ldrsw B8800000"),
    (_pair, "ldp 28400000 stp 28000000"),
    (partial(_structure, "{v<d>.T}", {n: _log(n) << 10 for n in _ALL}), "ld1r 4D40C000"),
    (
        partial(_structure, "{v<d>.I", {1: 0, 2: 0x4000, 4: 0x8000, 8: 0x8400}),
        "ld1 0D400000 st1 0D000000",
    ),
    (partial(_interleaved, 2), "ld2 4C408000 st2 4C008000"),
    (partial(_interleaved, 3), "ld3 4C404000 st3 4C004000"),
    (partial(_interleaved, 4), "ld4 4C400000 st4 4C000000"),
    (partial(_only, "pldl1keep, [x<N>, #<u12@10x8>]"), "prfm F9800000"),
    (partial(_only, "x<d>, [x<N>]"), "ldaxr C85FFC00"),
    (partial(_only, "w<m>, x<d>, [x<N>]"), "stlxr C800FC00"),
    (partial(_only, "x<m>, x<d>, [x<N>]"), "ldaddal F8E00000"),
    # Scalar floats.
    (
        partial(_float, "F<d>, F<n>, F<m>"),
        "fmul 1E200800 fdiv 1E201800 fadd 1E202800 fsub 1E203800 fmax 1E204800 fmin 1E205800 "
        "fnmul 1E208800",
    ),
    (
        partial(_float, "F<d>, F<n>"),
        "fmov 1E204000 fabs 1E20C000 fneg 1E214000 fsqrt 1E21C000 "
        "frintn 1E244000 frintp 1E24C000 frintm 1E254000 frintz 1E25C000",
    ),
    (
        partial(_float, "F<d>, F<n>, F<m>, F<a>"),
        "fmadd 1F000000 fmsub 1F008000 fnmadd 1F200000 fnmsub 1F208000",
    ),
    (partial(_float, "F<n>, F<m>"), "fcmp 1E202000"),
    (partial(_conditional, partial(_only, "d<d>, d<n>, d<m>")), "fcsel 1E600C00"),
    *(
        (partial(_only, f"{to}<d>, {source}<n>"), f"fcvt {0x1E224000 | s << 22 | t << 15:X}")
        for to, t in _FLOAT_TYPES.items()
        for source, s in _FLOAT_TYPES.items()
        if to != source
    ),
    (partial(_integer_and_float, "F<d>, R<n>"), "scvtf 1E220000 ucvtf 1E230000"),
    (partial(_integer_and_float, "R<d>, F<n>"), "fcvtzs 1E380000 fcvtzu 1E390000"),
    (partial(_only, "w<d>, s<n>"), "fmov 1E260000"),
    (partial(_only, "s<d>, w<n>"), "fmov 1E270000"),
    (partial(_only, "x<d>, d<n>"), "fmov 9E660000"),
    (partial(_only, "d<d>, x<n>"), "fmov 9E670000"),
    # Vectors of floats.
    (
        partial(_lanewise, "d n m", _FLOATS),
        "fadd 0E20D400 fsub 0EA0D400 fmul 2E20DC00 fdiv 2E20FC00 fmax 0E20F400 fmin 0EA0F400 "
        "fmla 0E20CC00 fmls 0EA0CC00 fcmeq 0E20E400 fcmge 2E20E400 fcmgt 2EA0E400 "
        "faddp 2E20D400",
    ),
    (partial(_only, "s<d>, v<n>.2s"), "faddp 7E30D800"),
    (partial(_only, "d<d>, v<n>.2d"), "faddp 7E70D800"),
    (
        partial(_lanewise, "d n", _FLOATS),
        "fabs 0EA0F800 fneg 2EA0F800 fsqrt 2EA1F800 frintn 0E218800 frintp 0EA18800 "
        "frintm 0E219800 frintz 0EA19800 scvtf 0E21D800 ucvtf 2E21D800 fcvtzs 0EA1B800 "
        "fcvtzu 2EA1B800",
    ),
    (_rotating, "fcmla 2E80C400"),
    (_by_element, "fmla 0F801000 fmls 0F805000 fmul 0F809000"),
    (partial(_only, "v<d>.4s, v<n>.4h, v<m>.4h"), "fmlal 4E20EC00 fmlsl 4EA0EC00"),
    (partial(_only, "v<d>.4s, v<n>.8h, v<m>.8h"), "bfmlalb 2EC0FC00 bfmlalt 6EC0FC00"),
    (partial(_resizing, True, _FLOAT_SIZINGS), "fcvtl 0E217800"),
    (partial(_resizing, False, _FLOAT_SIZINGS), "fcvtn 0E216800"),
    (partial(_only, "v<d>.4s, v<n>.4h, #<is16>"), "shll 2E613800"),
    (partial(_only, "v<d>.4h, v<n>.4s"), "bfcvtn 0EA16800"),
    # Vectors of integers.
    (
        partial(_lanewise, "d n m", _ALL),
        "add 0E208400 sub 2E208400 cmeq 2E208C00 cmtst 0E208C00 cmgt 0E203400 cmge 0E203C00 "
        "cmhi 2E203400 cmhs 2E203C00 sshl 0E204400 ushl 2E204400 "
        "uzp1 0E001800 trn1 0E002800 zip1 0E003800 uzp2 0E005800 trn2 0E006800 zip2 0E007800",
    ),
    (
        partial(_lanewise, "d n m", _NARROW),
        "mul 0E209C00 smax 0E206400 smin 0E206C00 umax 2E206400 umin 2E206C00 umaxp 2E20A400",
    ),
    (
        partial(_lanewise, "d n m", _BYTES),
        "and 0E201C00 orr 0EA01C00 eor 2E201C00 bsl 2E601C00 bit 2EA01C00 bif 2EE01C00",
    ),
    (partial(_lanewise, "d n", _ALL), "neg 2E20B800"),
    (partial(_lanewise, "d n", _NARROW), "clz 2E204800 rev64 0E200800"),
    (partial(_lanewise, "d n", _BYTES), "mvn 2E205800 cnt 0E205800"),
    (partial(_lanewise, "d nm", _BYTES), "mov 0EA01C00"),
    (partial(_vector_shift, True), "shl 0F005400"),
    (partial(_vector_shift, False), "sshr 0F000400 ushr 2F000400"),
    (partial(_resizing, True, {n: 8 * n << 16 for n in _NARROW}), "sxtl 0F00A400 uxtl 2F00A400"),
    (partial(_resizing, False, {n: _log(n) << 22 for n in _NARROW}), "xtn 0E212800"),
    (partial(_only, "v<d>.2d, #<is0>"), "movi 6F00E400"),
    (partial(_only, "v<d>.16b, #<byte>"), "movi 4F00E400"),
    (partial(_only, "v<d>.4s, #<whole>.0"), "fmov 4F00F400"),
    (partial(_only, "v<d>.2d, #<whole>.0"), "fmov 6F00F400"),
    # Moving lanes.
    (partial(_only, "v<d>.16b, v<n>.16b, v<m>.16b, #<u4@11>"), "ext 6E000000"),
    (partial(_only, "v<d>.16b, {v<n>.16b}, v<m>.16b"), "tbl 4E000000 tbx 4E001000"),
    (partial(_lane_moves, "v<d>.T, v<n>.I"), "dup 4E000400"),
    (partial(_lane_moves, "v<d>.T, R<n>"), "dup 4E000C00"),
    (partial(_lane_moves, "v<d>.I, v<n>.J"), "ins 6E000400"),
    (partial(_lane_moves, "v<d>.I, R<n>"), "ins 4E001C00"),
    (partial(_lane_moves, "R<d>, v<n>.I"), "umov 0E003C00"),
)


class Encoding:
    """`shape` is the instruction's text with `<>` in place of each number."""

    __slots__ = ("fields", "shape", "word")

    def __init__(self, syntax: str, word: int) -> None:
        self.shape = _FIELD.sub("<>", syntax)
        self.fields = [field(name) for name in _FIELD.findall(syntax)]
        self.word = word

    def encode(self, numbers: list[int]) -> int | None:
        """None if one of the numbers does not fit."""
        word = self.word
        for place, number in zip(self.fields, numbers, strict=True):
            bits = place(number)
            if bits is None:
                return None
            word |= bits
        return word


@cache
def mnemonics() -> dict[str, list[tuple[Family, int]]]:
    found: dict[str, list[tuple[Family, int]]] = {}
    for family, members in _TABLE:
        words = members.split()
        for name, word in zip(words[::2], words[1::2], strict=True):
            found.setdefault(name, []).append((family, int(word, 16)))
    return found


@cache
def encodings(mnemonic: str) -> dict[str, Encoding]:
    """By shape."""
    rows = [
        Encoding(f"{mnemonic} {syntax}".strip(), bits)
        for family, word in mnemonics()[mnemonic]
        for syntax, bits in family(word)
    ]
    return {row.shape: row for row in rows}


@cache
def encoding(shape: str) -> Encoding | None:
    return encodings(shape.partition(" ")[0]).get(shape)
