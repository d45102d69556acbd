"""Spells allocated instructions in Intel syntax, as GNU as and clang both read it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from fmatic.machine.instructions import BANK_SIZE, NOWHERE, Inst
from fmatic.targets.x86.assembler.encodings import VECTOR_BYTES, VEX, Field
from fmatic.targets.x86.assembler.operands import MEMORY, QUADS, Recipe, located, recipes
from fmatic.targets.x86.templates import VEX_CAME_LATER

_WORDS = [name[1:] for name in QUADS[:8]]
_REGISTERS = {
    "b": [f"{name.rstrip('x')}l" for name in _WORDS] + [f"{name}b" for name in QUADS[8:]],
    "w": _WORDS + [f"{name}w" for name in QUADS[8:]],
    "d": [f"e{name}" for name in _WORDS] + [f"{name}d" for name in QUADS[8:]],
    "q": list(QUADS),
    "k": [f"k{n}" for n in range(8)],
    **{letter: [f"{letter}mm{n}" for n in range(32)] for letter in VECTOR_BYTES},
}
_SIZES = {1: "byte", 2: "word", 4: "dword", 8: "qword", 16: "xmmword", 32: "ymmword", 64: "zmmword"}
# A comparison's predicate reads better in its mnemonic.
_PREDICATES = {
    "vcmp": {0: "eq", 3: "unord", 4: "neq", 17: "lt_oq", 18: "le_oq", 29: "ge_oq", 30: "gt_oq"},
    "vpcmp": {0: "eq", 1: "lt", 2: "le", 4: "neq", 5: "nlt", 6: "nle"},
}

Labeller = Callable[[bytes | str], str]


def spelt(inst: Inst, label: Labeller) -> Iterator[str]:
    """`label` names what lies in the pool or in an import cell."""
    return (_line(inst, recipe, label) for recipe in recipes(inst))


def _line(inst: Inst, recipe: Recipe, label: Labeller) -> str:
    encoding, numbers = recipe.encoding, recipe.numbers(inst)
    mnemonic, operands = encoding.mnemonic, []
    for source, field in zip(recipe.sources, encoding.fields, strict=True):
        if source is MEMORY:
            operands.append(_memory(inst, field, label))
        elif field.register[0] == "i":
            operands.append(_number(numbers[source]))
        else:
            operands.append(_REGISTERS[field.register][numbers[source] % BANK_SIZE])
    if mask := numbers[recipe.mask] % BANK_SIZE:
        operands[0] += f"{{k{mask}}}" + "{z}" * recipe.zeroing
    for start, names in _PREDICATES.items():
        if mnemonic.startswith(start) and len(operands) == 4:
            if name := names.get(numbers[recipe.immediate]):
                mnemonic, operands = start + name + mnemonic[len(start) :], operands[:-1]
            break
    if encoding.scheme == VEX and mnemonic in VEX_CAME_LATER:
        mnemonic = "{vex} " + mnemonic
    return f"{'lock ' * recipe.locked}{mnemonic} {', '.join(operands)}".rstrip()


def _number(number: int) -> str:
    return str(number) if abs(number) < 10 else f"{number:#x}"


def _memory(inst: Inst, field: Field, label: Labeller) -> str:
    address = inst.address
    assert address is not None
    base, index, offset = located(inst, address)
    text = f"rip+{label(address.base)}" if isinstance(address.base, (bytes, str)) else QUADS[base]
    if index != NOWHERE:
        text += f"+{_REGISTERS[field.index or 'q'][index]}"
        text += f"*{address.scale}" * (address.scale > 1)
    if offset:
        text += "+" * (offset > 0) + _number(offset)
    if not field.memory:
        return f"[{text}]"
    if inst.spread:
        return f"{_SIZES[field.broadcast]} ptr [{text}]{{1to{field.memory // field.broadcast}}}"
    return f"{_SIZES[field.memory]} ptr [{text}]"
