"""The one type of an array whose type in NumPy would depend on the path.

    np.full(3, max(x[0], 50))    # of uint8 or of int64, for a uint8 `x`

The code has the type of the likeliest path, and a check that fails on any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.frontends.python.values.either import Path, joined, likelihood, paths_of, restricted
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Operand, Scalar
from fmatic.frontends.python.values.scalars import (
    EXACT_IN_FLOAT,
    Case,
    Either,
    cases_of,
    convert,
    holds,
    in_case,
    is_integer,
    is_weak,
    promoted,
    promoted_pair,
    recast,
)
from fmatic.ir import ops
from fmatic.ir.core import TRUE, Value
from fmatic.ir.signature import Element

_Kind = tuple[Element, bool]  # a type, and whether it is Python's


def _require(e: Emitter, condition: Value, element: Element) -> None:
    name = element.numpy_name
    e.require_usual_type(
        condition,
        f"the type of this is {name} on another path, and not on the one that was taken. "
        f"Give the numbers in it one type on all paths, as `np.{name}(...)` does",
    )


def common_type(e: Emitter, operands: Sequence[Operand], *, strong: bool = False) -> Element:
    """As `np.result_type`. With `strong`, Python's numbers count as they do in `np.array`."""
    fixed = [Scalar(x.element, weak=is_weak(x) and not strong) for x in operands]
    if not any(isinstance(x, Either) for x in operands):
        return promoted(fixed)
    found: dict[_Kind | None, Value] = {None: TRUE}
    usual = None
    for operand, plain in sorted(zip(operands, fixed, strict=True), key=_has_cases):
        cases = _distinct_cases(operand) if isinstance(operand, Either) else cases_of(plain)
        likeliest = max(cases, key=lambda x: (likelihood(x), x.element is plain.element))
        if strong:
            likeliest, *cases = (case._replace(weak=False) for case in (likeliest, *cases))
        usual, paths = _promoted(usual, likeliest), dict[_Kind | None, list[list[Value]]]()
        for kind, when in found.items():
            for case in cases:
                paths.setdefault(_promoted(kind, case), []).append([when, case.when])
        found = {kind: _any_of(e, x) if len(paths) > 1 else TRUE for kind, x in paths.items()}
    assert usual
    alike = [[when] for kind, when in found.items() if kind and kind[0] is usual[0]]
    if len(alike) < len(found):
        _require(e, _any_of(e, alike), usual[0])
    return usual[0]


def _has_cases(pair: tuple[Operand, Scalar]) -> bool:
    return isinstance(pair[0], Either)


def _any_of(e: Emitter, paths: Sequence[Sequence[Value]]) -> Value:
    return joined(e, ops.OR, [joined(e, ops.AND, conditions) for conditions in paths])


def _promoted(kind: _Kind | None, case: Case) -> _Kind:
    if kind is None:
        return case.element, case.weak
    return promoted_pair(*kind, case.element, case.weak), kind[1] and case.weak


def _distinct_cases(number: Either) -> list[Case]:
    """A Python number that NumPy's float holds exactly goes into an array as that float."""
    takes_over = number.element.part.is_float and not number.weak
    return [
        case._replace(element=number.element, weak=False)
        if takes_over and (case.weak or case.minor) and holds(number.element, number, case)
        else case
        for case in number.cases
    ]


def on_usual_paths(
    e: Emitter, operands: Sequence[Scalar], type_of: Callable[..., Element | None]
) -> list[Scalar]:
    """The operands, in the cases for which `type_of` gives what it does on the likeliest path."""
    paths, widest = paths_of(e, operands), type_of(*operands)

    def rank(path: Path) -> tuple[bool, int, bool]:
        element = type_of(*path.scalars)
        return element is not None, sum(map(likelihood, path.cases)), element is widest

    usual = type_of(*max(paths, key=rank).scalars)
    kept = [path for path in paths if type_of(*path.scalars) is usual]
    if usual is None or len(kept) == len(paths):
        return [*operands]
    _require(e, joined(e, ops.OR, [path.when(e) for path in kept]), usual)
    columns = zip(operands, zip(*(path.cases for path in kept), strict=True), strict=True)
    return [restricted(operand, cases) for operand, cases in columns]


def exact_result(e: Emitter, number: Scalar) -> Scalar:
    """In one type that keeps the value of every path, for a caller that can take only one."""
    element = number.element
    if not (isinstance(number, Either) and element.part.is_float):
        return convert(e, number, element, weak=number.weak)
    if not all(holds(element, number, case) for case in number.cases):
        element = promoted([Scalar(element), Scalar(Element.f64)])
    for case in number.cases:
        if is_integer(case.element) and not holds(element, number, case):
            (whole,) = recast(e, in_case(e, number, case), Element.i64)
            is_signed = case.element is not Element.u64
            size = e.add(whole, EXACT_IN_FLOAT.high) if is_signed else whole
            fits = e.integer(ops.ULE, size, EXACT_IN_FLOAT.high << is_signed)
            _require(e, e.apply(ops.OR, fits, e.invert(case.when)), element)
    return convert(e, number, element, weak=number.weak)
