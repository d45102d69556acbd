"""Makes a plain load of an `ld1r` whose upper lanes reach nothing, as in the last column of a tile.

`ld1r` takes a vector pipe as well, and has no offset.
"""

from __future__ import annotations

import re
from functools import cache

from fmatic.machine.instructions import VECTOR, Form, Reg
from fmatic.machine.routine import Block
from fmatic.targets.aarch64 import forms
from fmatic.targets.aarch64.assembler.templates import ArmForm

_LANEWISE = re.compile(r"(?:fmul|fmla|fmls|fadd|fsub|ld1r) \{?v=\d?\.\d([sd])")
_WHOLE = 16


@cache
def _lane(form: Form) -> int:
    """The bytes in a lane, if each lane of the result needs only that lane of an operand."""
    found = _LANEWISE.match(form.template) if isinstance(form, ArmForm) else None
    return {"s": 4, "d": 8}[found[1]] if found else _WHOLE


def drop_idle_broadcasts(block: Block) -> None:
    if not any(inst.form.name == "ld1r" for inst in block.insts):
        return
    wanted: dict[Reg | None, int] = dict.fromkeys(block.live_out, _WHOLE)  # its low bytes
    for inst in reversed(block.insts):
        form, lane = inst.form, _lane(inst.form)
        needed = max(wanted.get(inst.result, _WHOLE), lane)
        if form.name == "ld1r" and needed == lane < _WHOLE:
            inst.form = forms.load(VECTOR, lane)
        elif form.name == "str" and isinstance(form, ArmForm):
            needed = form.access
        for operand, reg in enumerate(inst.uses):
            own = _WHOLE if operand == form.lane_operand else needed
            wanted[reg] = max(wanted.get(reg, 0), own)
