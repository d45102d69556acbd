"""`explain`: a report on a program, with the other flags and layouts that are worth comparing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fmatic.api.compile import Origin, program_of, resolve_target, with_flags
from fmatic.api.einsum.decision import Contraction, Handover, choose_route
from fmatic.api.einsum.dropins import EinsumConvention
from fmatic.frontends.einsum.program import as_array, einsum_program
from fmatic.frontends.flags import parse_flags
from fmatic.frontends.typenames import parse_type
from fmatic.ir import ops, remarks
from fmatic.ir.errors import CompileError
from fmatic.ir.known import Handle, Known
from fmatic.ir.signature import ArrayType, Element, Program, dense
from fmatic.machine.backend import CpuTarget
from fmatic.machine.target import Target
from fmatic.report.census import TYPICAL_EXTENT
from fmatic.report.gains import SUMS, Variant
from fmatic.report.prediction import Prediction
from fmatic.report.report import Report
from fmatic.report.wording import type_words
from fmatic.runtime.arrays import Array, blank, dtype_of, type_of
from fmatic.runtime.jit.lock import LOCK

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
_MOST_ARRAYS = 4  # whose layouts are varied


def explain(program: Program, target: Target, origin: Origin | None = None) -> Report:
    """With its `origin`, the source can be translated again, for other layouts too."""
    signature = program.signature
    arguments = [
        f"{x.name}: {'pointer' if x.bare else type_words(x.type)}" for x in signature.arguments
    ]
    variants, subscripts, route = [*_flag_variants(program)], "", ""
    with LOCK, remarks.collecting() as translating:
        if origin:
            _translated(origin)
        prediction = Prediction(program, target)
    if origin:
        variants += _layout_variants(origin)
    if origin and isinstance(origin.source, str):
        subscripts = origin.source
        arguments.insert(0, repr(subscripts))
        if not any(isinstance(arg, Handle) for arg in origin.args):
            route = _route(subscripts, [x.type for x in signature.arguments], target)
        route += " `fmatic.compile` gives the code below." * bool(route)
    title = f"{signature.name}({', '.join(arguments)}) on {target.name}"
    return Report(
        title,
        prediction,
        source=subscripts,
        route=route,
        remarks=translating,
        variants=variants,
        lock=LOCK,
    )


def explain_source(origin: Origin, target: Target) -> Report:
    """Also for an einsum that has no code, since NumPy always takes it."""
    types = [parse_type(x) for x in origin.args if isinstance(x, str)]
    if isinstance(origin.source, str) and not all(as_array(t).element.part.is_float for t in types):
        title = f"einsum({origin.source!r}, {', '.join(map(type_words, types))})"
        np.einsum_path(origin.source, *map(_stand_in, types), optimize=False)  # or NumPy's error
        return Report(title, None, route=_route(origin.source, types, target))
    return explain(program_of(*origin), target, origin)


def explain_route(
    name: str, route: Contraction | Handover, operands: Sequence[Array | Known], out: Array | None
) -> Report:
    """For a call of the drop-in of that name."""
    if isinstance(route, Handover):
        return Report(f"fmatic.{name}", None, route=_handed_over(name, route))
    inputs, output = route.subscripts.inputs, route.subscripts.output
    shape = [route.sizes[label] for label in output]
    result = dense(route.element, shape, route.order) if out is None else type_of(out)
    types = [x if isinstance(x, Known) else type_of(x) for x in operands]
    program = einsum_program(route.subscripts, *types, result=result, name=name)
    report = explain(program, resolve_target(None))
    spelt = ",".join(map("".join, inputs)) + "->" + "".join(output)
    report.source = re.sub(r"(\.\d+)+", "...", spelt)  # the labels of axes that have no letter
    if name == "einsum":
        report.title = report.title.replace("(", f"({report.source!r}, ", 1)
    return report


def _handed_over(name: str, route: Handover) -> str:
    return f"`fmatic.{name}` hands this call to NumPy: {route.reason.rstrip('.')}."


def _route(subscripts: str, types: Sequence[ArrayType | Element], target: Target) -> str:
    """Why `einsum` would not compile such a call, or nothing if it would."""
    if not isinstance(target, CpuTarget):
        return ""
    try:
        operands = [*map(_stand_in, types)]
    except (ImportError, ValueError):  # NumPy has no such array, so there is no such call
        return ""
    route = choose_route(EinsumConvention(), (subscripts, *operands), {}, target)
    return _handed_over("einsum", route) if isinstance(route, Handover) else ""


def _stand_in(type: ArrayType | Element) -> Array:
    array = as_array(type)
    shape = [n if isinstance(n, int) else TYPICAL_EXTENT for n in array.shape]
    return blank(shape, dtype_of(array.element))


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


def _layout_variants(origin: Origin) -> Iterator[Variant]:
    """Each array in C order, or with its last axes swapped."""
    if isinstance(origin.source, str):
        names = [f"x{position}" for position in range(len(origin.args))]
    else:
        names = [*origin.source.parameters.parameters]
    types = [parse_type(arg) if isinstance(arg, str) else arg for arg in origin.args]
    arrays = {
        position: (name, type)
        for position, (name, type) in enumerate(zip(names, types, strict=False))
        if isinstance(type, ArrayType)
    }

    for position, (name, type) in [*arrays.items()][:_MOST_ARRAYS]:
        axes = [*range(len(type.shape))]
        orders = {"contiguous in C order": axes}
        if axes[1:]:
            orders["stored with its last two axes swapped"] = [*axes[:-2], axes[-1], axes[-2]]
        for words, order in orders.items():
            args = [*origin.args]
            args[position] = changed = dense(type.element, type.shape, order)
            if changed.byte_strides != type.byte_strides:
                yield Variant(f"`{name}` {words}", partial(_translated, origin._replace(args=args)))


def _translated(origin: Origin) -> Program | None:
    """None where the source cannot take that layout, as when it reshapes the array in place."""
    try:
        return program_of(*origin)
    except (CompileError, ValueError):
        return None
