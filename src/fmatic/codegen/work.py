"""Machine instructions as the cost model counts them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from fmatic.machine.cost import Work
from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import INTEGER, NOWHERE, Form, Inst


def load_kind(form: Form) -> Kind:
    """What a memory operand of `form` costs."""
    return Kind.LOAD if form.result and form.result[0] != INTEGER else Kind.INTEGER_LOAD


def work_of(insts: Iterable[Inst]) -> Work:
    work = Work()
    counts = Counter([(inst.form, inst.folded != NOWHERE) for inst in insts])
    for (form, folded), count in counts.items():
        if folded:
            work.add((*form.folded_kinds, load_kind(form)), form.size, count)
            work.folded += count
        else:
            work.add(form.kinds, form.size, count)
    return work
