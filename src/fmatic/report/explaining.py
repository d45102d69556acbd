"""`explain`: a report on a program, with the flags that are worth comparing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fmatic.frontends.flags import parse_flags, with_flags
from fmatic.ir import ops, remarks
from fmatic.ir.signature import Program
from fmatic.lock import LOCK
from fmatic.machine.target import Target
from fmatic.pipeline.settled import Settled
from fmatic.report.gains import SUMS, Variant
from fmatic.report.prediction import Prediction
from fmatic.report.report import Report
from fmatic.report.wording import type_words

# Flags to try, fewest first, and the operations that they could change.
_TRIALS = {
    ("contract",): {ops.FMUL},
    ("reassoc",): {*SUMS, ops.FMUL},
    ("arcp",): {ops.FDIV},
    ("afn",): {ops.FDIV, ops.SQRT, ops.MATH},
    ("nnan", "nsz"): {ops.FMIN, ops.FMAX},
    ("contract", "reassoc"): SUMS,
    ("contract", "reassoc", "arcp", "afn", "nsz"): {ops.FDIV, ops.SQRT, ops.MATH},
}


def explain(
    program: Program,
    target: Target,
    *,
    name: str = "",
    source: str = "",
    handover: str = "",
    translate: Callable[[], object] | None = None,
    variants: Sequence[Variant] = (),
    settled: Settled | None = None,
) -> Report:
    """`source` has an einsum's subscripts. `translate` gives the front end's remarks."""
    signature = program.signature
    name = name or signature.name
    arguments = [repr(source)] * (name == "einsum" and bool(source)) + [
        f"{x.name}: {'pointer' if x.bare else type_words(x.type)}" for x in signature.arguments
    ]
    with LOCK, remarks.collecting() as translating:
        if translate:
            translate()
        for words in settled.findings if settled else ():
            remarks.record(remarks.Remark("tuning", words))
        prediction = Prediction(program, target, settled.options if settled else None)
    return Report(
        f"{name}({', '.join(arguments)}) on {target.name}",
        prediction,
        source=source,
        handover=handover,
        remarks=translating,
        variants=[*_flag_variants(program), *variants],
        lock=LOCK,
    )


def explain_handover(name: str, reason: str, library: str = "NumPy") -> Report:
    """For a call that the drop-in of that name does not compile."""
    return Report(f"fmatic.{name}", None, handover=handed_over(name, reason, library))


def handed_over(name: str, reason: str, library: str = "NumPy") -> str:
    return f"`fmatic.{name}` hands this call to {library}: {reason.rstrip('.')}."


def _flag_variants(program: Program) -> Iterator[Variant]:
    functions = program.module.functions.values()
    present = {(op.code, op.flags) for function in functions for op in function.body.walk()}
    for names, codes in _TRIALS.items():
        lacking = [
            name
            for name in names
            if any(code in codes and not flags & parse_flags({name}) for code, flags in present)
        ]
        if len(lacking) == len(names) or (lacking and len(names) > 2):
            *others, last = [f"`{name}`" for name in lacking]
            words = f"{', '.join(others)} and {last}" if others else last
            yield Variant(words, partial(with_flags, program, {*lacking}), frozenset(lacking))
