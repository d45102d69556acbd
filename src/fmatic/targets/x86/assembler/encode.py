"""Turns allocated instructions into bytes: prefixes, opcode, ModRM, SIB, displacement, immediate.

An encoder is made once for each recipe, with all that does not depend on the registers worked out.
"""

from __future__ import annotations

from functools import cache

from fmatic.machine.instructions import NOWHERE, Inst
from fmatic.targets.x86.assembler.encodings import EVEX, LEGACY, VEX
from fmatic.targets.x86.assembler.operands import MEMORY, Recipe, located, recipes
from fmatic.targets.x86.forms import RBP, RSP

_LOCK = b"\xf0"
_PREFIX_BYTES = (b"", b"\x66", b"\xf3", b"\xf2")
_MAP_BYTES = (b"", b"\x0f", b"\x0f\x38", b"\x0f\x3a")
_REX, _VEX_2, _VEX_3, _EVEX = 0x40, 0xC5, 0xC4, 0x62
_DISPLACEMENT_8, _DISPLACEMENT_32, _DIRECT = 0x40, 0x80, 0xC0  # ModRM's modes
_SCALES = {1: 0x00, 2: 0x40, 4: 0x80, 8: 0xC0}


def encode(inst: Inst, code: bytearray) -> list[tuple[int, int]]:
    """Appends to `code`. Gives where each distance from `rip` lies, and where it counts from."""
    relative = []
    for recipe in recipes(inst):
        if at := _encoder(recipe).write(inst, code):
            relative.append((at, len(code)))
    return relative


class _Encoder:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.encoding = encoding = recipe.encoding
        self.start = _LOCK * recipe.locked + _PREFIX_BYTES[encoding.prefix]
        pairs = list(zip(recipe.sources, encoding.fields, strict=True))
        # Without REX, the byte registers 4 to 7 are AH to BH.
        self.bytes = [s for s, field in pairs if field.register == "b" and s is not MEMORY]
        # EVEX counts a short displacement in units of what the instruction reads.
        self.unit = 1
        for source, field in pairs:
            if source is MEMORY and encoding.scheme == EVEX:
                self.unit = field.memory or encoding.element
        last = encoding.fields[-1].register if "I" in encoding.roles else "i0"
        self.names_register = last[0] != "i"  # in the immediate's high half
        self.immediate_size = 1 if self.names_register else int(last[1:]) // 8

    def write(self, inst: Inst, code: bytearray) -> int:
        """Gives where it left room for a distance from `rip`, or zero."""
        recipe, encoding = self.recipe, self.encoding
        numbers = recipe.numbers(inst)
        reg, vvvv = numbers[recipe.reg] | encoding.digit, numbers[recipe.vvvv]
        if recipe.rm is MEMORY:
            assert inst.address is not None
            base, index, offset = located(inst, inst.address)
            # The bits B and X, and the fifth bit of a vector of indices.
            extension = (base > 7) | (index > 0 and index >> 2 & 2)
            vvvv |= index > 15 and 16
        else:
            base = numbers[recipe.rm]
            extension = base >> 3 & 3
        extension |= reg >> 1 & 4
        if encoding.scheme == VEX:
            last = (~vvvv & 15) << 3 | encoding.length << 2 | encoding.prefix
            if extension & 3 or encoding.wide or encoding.map > 1:
                code.extend((_VEX_3, (~extension & 7) << 5 | encoding.map))
                code.append(encoding.wide << 7 | last)
            else:
                code.extend((_VEX_2, (~extension & 4) << 5 | last))
        elif encoding.scheme == LEGACY:
            code += self.start
            extension |= encoding.wide << 3
            if extension or (self.bytes and max([numbers[s] for s in self.bytes]) > 3):
                code.append(_REX | extension)
            code += _MAP_BYTES[encoding.map]
        else:
            first = (~extension & 7) << 5 | ~reg & 16 | encoding.map
            second = encoding.wide << 7 | (~vvvv & 15) << 3 | 4 | encoding.prefix
            third = recipe.zeroing << 7 | encoding.length << 5 | inst.spread << 4
            code.extend((_EVEX, first, second, third | ~vvvv >> 1 & 8 | numbers[recipe.mask] & 7))
        at = 0
        if recipe.rm is MEMORY:
            assert inst.address is not None
            code.append(encoding.opcode)
            unit = encoding.element if inst.spread else self.unit
            at = _address(code, (reg & 7) << 3, base, index, inst.address.scale, offset, unit)
        elif encoding.has_modrm:
            code.extend((encoding.opcode, _DIRECT | (reg & 7) << 3 | base & 7))
        else:
            code.append(encoding.opcode | base & 7)
        if size := self.immediate_size:
            number = numbers[recipe.immediate] << 4 * self.names_register
            code += (number % (1 << 8 * size)).to_bytes(size, "little")
        return at


_encoder = cache(_Encoder)


def _address(
    code: bytearray, reg: int, base: int, index: int, scale: int, offset: int, unit: int
) -> int:
    if base == NOWHERE:
        code.extend((reg | RBP, 0, 0, 0, 0))  # which in this mode stands for `rip`
        return len(code) - 4
    base &= 7
    if offset == 0 and base != RBP:
        mode = 0
    elif offset % unit == 0 and -128 <= offset // unit < 128:
        mode = _DISPLACEMENT_8
    else:
        mode = _DISPLACEMENT_32
    # In ModRM, `rsp` stands for a SIB byte; as the index in that, for none.
    if index != NOWHERE:
        code.extend((mode | reg | RSP, _SCALES[scale] | (index & 7) << 3 | base))
    elif base == RSP:
        code.extend((mode | reg | RSP, RSP << 3 | base))
    else:
        code.append(mode | reg | base)
    if mode == _DISPLACEMENT_8:
        code.append(offset // unit & 0xFF)
    elif mode:
        code += offset.to_bytes(4, "little", signed=True)
    return 0
