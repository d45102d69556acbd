"""Numbers whose type depends on the path: how they cross a merge, and how they are computed with.

    s = 0.0                 s is a Python float before the first round, and a float32 after it.
    for v in x:             `s + v` is float32 arithmetic either way, so the loop has no other.
        s += v
    return s / 3            This is one division or the other, by a flag that the loop carries.

A flag that nothing asks for is dead code, as most are.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values.emitter import Emitter, evaluated, is_total, without_gaps
from fmatic.frontends.python.values.kinds import ZERO, Scalar
from fmatic.frontends.python.values.scalars import (
    Case,
    Either,
    cases_of,
    convert,
    holds,
    in_case,
    is_integer,
    is_multiple_of_zero,
    promoted,
    recast,
    register_type,
    tabulated,
)
from fmatic.ir import ops
from fmatic.ir.core import FALSE, TRUE, Constant, Op, Region, Value, constant
from fmatic.ir.signature import Element
from fmatic.ir.types import BOOL, Type

Parts = tuple[Value, ...]
Inputs = tuple[Element, ...]


class _Kind(NamedTuple):
    """How a layout passes one case."""

    element: Element
    weak: bool
    minor: bool
    fixed: Parts | None  # its value, where that is the same on every path
    is_apart: bool  # it is passed beside the promoted number, which cannot hold it


def _is_known(parts: Parts | None) -> bool:
    return bool(parts) and all(type(part) is Constant for part in parts or ())


def _is_news(case: Case, own: Container[Value]) -> bool:
    return case.when is not FALSE and not (case.parts and case.parts[0] in own)


def types_only(scalar: Scalar) -> Scalar:
    """Tells a layout to expect the types of `scalar`, and nothing of its values."""
    cases = [case._replace(when=FALSE, parts=None) for case in cases_of(scalar)]
    return Either(scalar.element, (), cases)


def final_values(e: Emitter, loop: Op) -> list[Value]:
    """A loop's results, where a flag that every round sets alike follows from the count."""
    results, end = list(loop.results), loop.regions[0].ops[-1]
    for place, last in enumerate(
        end.operands if loop.code is ops.FOR and end.code is ops.YIELD else ()
    ):
        if last is TRUE or last is FALSE:
            count = loop.operands[0]
            ran = TRUE if e.intervals.of(count).low > 0 else e.compare(ops.SLT, ZERO, count)
            results[place] = e.select(ran, last, loop.operands[place + 1])
    return results


class Layout:
    """The values that pass any of `scalars` on: the promoted number, then each case's own.

    `earlier` was computed before the paths parted, and `own` has what a loop passes to itself.
    """

    def __init__(
        self, scalars: Sequence[Scalar], earlier: Sequence[Scalar] = (), own: Container[Value] = ()
    ) -> None:
        found: dict[tuple[Element, bool], list[tuple[Scalar, Case]]] = {}
        for scalar in scalars:
            for case in cases_of(scalar):
                found.setdefault((case.element, case.weak), []).append((scalar, case))
        self.kinds: list[_Kind] = []
        if len(found) == 1:
            ((self.element, self.weak),) = found
            return
        news = {
            kind: [(x, case) for x, case in pairs if _is_news(case, own)] or pairs
            for kind, pairs in sorted(found.items(), key=lambda item: (item[0][0].name, item[0][1]))
        }
        minor = {kind for kind, pairs in news.items() if all(case.minor for _, case in pairs)}
        usual = [kind for kind in news if kind not in minor] or [*news]
        self.element = promoted([Scalar(element, weak=weak) for element, weak in usual])
        integers = [pair for kind in usual if is_integer(kind[0]) for pair in news[kind]]
        is_narrow = is_integer(self.element) and self.element.size < 8
        if is_narrow and not all(holds(self.element, *pair) for pair in integers):
            self.element = Element.i64
        at_hand = [case.parts for scalar in earlier for case in cases_of(scalar)]
        for kind, pairs in news.items():
            first, *others = (case.parts for _, case in pairs)
            is_fixed = all(x == first for x in others) and (_is_known(first) or first in at_hand)
            fixed = first if is_fixed else None
            is_apart = not (fixed or all(holds(self.element, *pair) for pair in pairs))
            self.kinds.append(_Kind(*kind, kind in minor, fixed, is_apart))

    @property
    def form(self) -> Hashable:
        return self.element, tuple(self.kinds) or self.weak

    @property
    def types(self) -> list[Type]:
        types = _types(self.element)
        for kind in self.kinds:
            types += [BOOL, *_types(kind.element) * kind.is_apart]
        return types

    def pack(self, e: Emitter, scalar: Scalar) -> list[Value]:
        values = [*recast(e, scalar, self.element)]
        if scalar.weak and scalar.element is not self.element:
            values = [tabulated(e, value) for value in values]
        cases = {(case.element, case.weak): case for case in cases_of(scalar)}
        for kind in self.kinds:
            case = cases.get((kind.element, kind.weak))
            values.append(case.when if case else FALSE)
            if kind.is_apart:
                zeros = [constant(type, 0) for type in _types(kind.element)]
                values += in_case(e, scalar, case).parts if case else zeros
        return values

    def unpack(self, values: Iterator[Value]) -> Scalar:
        parts = [next(values) for _ in range(self.element.parts)]
        if not self.kinds:
            return Scalar(self.element, *parts, weak=self.weak)
        cases = []
        for element, weak, minor, fixed, is_apart in self.kinds:
            when = next(values)
            own = tuple(next(values) for _ in range(element.parts)) if is_apart else fixed
            cases += [Case(element, weak, when, own, minor)] * (when is not FALSE)
        if len(cases) == 1 and (cases[0].parts or cases[0].element is self.element):
            return Scalar(cases[0].element, *cases[0].parts or parts, weak=cases[0].weak)
        return Either(self.element, parts, cases)


def _types(element: Element) -> list[Type]:
    return [register_type(element)] * element.parts


def either(e: Emitter, condition: Value, chosen: Scalar, other: Scalar) -> Scalar:
    """`chosen if condition else other`."""
    if condition is TRUE or condition is FALSE:
        return chosen if condition is TRUE else other
    layout = Layout([chosen, other], [chosen, other])
    pairs = [*zip(layout.pack(e, chosen), layout.pack(e, other), strict=True)]
    if is_integer(layout.element) and all(case.minor for case in cases_of(chosen)):
        pairs[0] = pairs[0][1], pairs[0][1]  # `convert` raises before anything could see it
    return layout.unpack(_selected(e, condition, *pair) for pair in pairs)


def _selected(e: Emitter, condition: Value, chosen: Value, other: Value) -> Value:
    return condition if (chosen, other) == (TRUE, FALSE) else e.select(condition, chosen, other)


def by_value(e: Emitter, scalar: Scalar) -> Scalar:
    """For a function of the value alone: the number in one type, if one holds every case."""
    for element in (scalar.element, Element.f64) if isinstance(scalar, Either) else ():
        if all(holds(element, scalar, case) for case in cases_of(scalar)):
            return Scalar(element, *recast(e, scalar, element))
    return scalar


def as_minor(scalar: Scalar) -> Scalar:
    return Either(scalar.element, scalar.parts, [x._replace(minor=True) for x in cases_of(scalar)])


def only_if(e: Emitter, when: Value, compute: Callable[[], Scalar], eager: bool = False) -> Scalar:
    """What `compute` gives, which matters only `when`. With `eager`, that is most of the time."""
    outer, region = e.region, Region()
    e.region = region
    try:
        result = compute()
    finally:
        e.region = outer
    run = list(without_gaps(region))
    eager = eager or is_multiple_of_zero(result.parts)  # which a branch would hide
    if when is TRUE or all(is_total(op) and (eager or op.code not in ops.SLOW) for op in run):
        e.ledger.speculate(run, when)
        e.region.ops += region.ops
        return result
    layout = Layout([result])
    with e.at(region):
        e.yield_(*layout.pack(e, result))
    otherwise = Region()
    otherwise.ops.append(Op(ops.YIELD, [constant(type, 0) for type in layout.types]))
    branch = e.op(ops.IF, [when], layout.types, regions=(region, otherwise))
    passed = layout.unpack(iter(branch.results))
    return as_minor(passed) if all(case.minor for case in cases_of(result)) else passed


class Path(NamedTuple):
    """One case of each operand."""

    cases: Sequence[Case]
    scalars: Sequence[Scalar]

    def when(self, e: Emitter) -> Value:
        return joined(e, ops.AND, [case.when for case in self.cases])


def joined(e: Emitter, code: ops.Opcode, conditions: Sequence[Value]) -> Value:
    conditions = [x for x in conditions if x is not TRUE or code is ops.OR]
    return reduce(lambda a, b: e.apply(code, a, b), conditions) if conditions else TRUE


def paths_of(e: Emitter, operands: Sequence[Scalar]) -> list[Path]:
    choices = [[(case, in_case(e, x, case)) for case in cases_of(x)] for x in operands]
    return [Path(*zip(*pairs, strict=True)) for pairs in product(*choices)]


def by_case(
    e: Emitter,
    compute: Callable[..., Scalar],
    operands: Sequence[Scalar],
    inputs: Callable[..., Inputs | None] = lambda *_: None,
    keeps_weak: bool = True,
) -> Scalar:
    """`compute` of the operands, each in the type that it has on the path that was taken.

    Where `inputs` gives types, `compute` would only convert its operands to those, so all paths
    with the same types share one computation. With `keeps_weak`, Python's numbers give Python's.
    """
    if not any(isinstance(x, Either) for x in operands):
        return compute(*operands)
    groups: dict[Hashable, list[Path]] = {}
    for number, path in enumerate(paths_of(e, operands)):
        groups.setdefault(inputs(*path.scalars) or number, []).append(path)
    result: Scalar | None = None
    refusal: BadType | None = None
    for key, paths in sorted(groups.items(), key=lambda item: -max(map(_weight, item[1]))):
        when = joined(e, ops.OR, [path.when(e) for path in paths] if len(groups) > 1 else [])

        def own(key: Hashable = key, paths: list[Path] = paths) -> Scalar:
            if not (isinstance(key, tuple) and paths[1:]):
                return compute(*paths[0].scalars)
            return _shared(e, compute, operands, key, paths, keeps_weak)

        try:
            found = only_if(e, when, own, eager=result is None)
        except BadType as error:
            refusal = refusal or error
            e.require(e.invert(when), "TypeError", error.cause)
            continue
        if result is not None and _is_minor(paths, found, result):
            found = as_minor(found)
        result = found if result is None else _merged(e, when, found, result, operands, paths)
    if result is None:
        assert refusal is not None
        raise refusal
    return result


def likelihood(case: Case) -> int:
    """Greatest for the likeliest case: the one in which NumPy's numbers have taken over."""
    return (not case.weak) + (not _is_known(case.parts)) - 9 * case.minor


def _weight(path: Path) -> int:
    return sum(map(likelihood, path.cases))


def _is_minor(paths: Sequence[Path], found: Scalar, usual: Scalar) -> bool:
    """`np.sqrt` of a float32 sum is no float64 just because the sum starts from Python's 0.0."""
    if not found.value.type.is_float:
        return False
    is_strengthened = usual.value.type.is_float and not found.weak
    return all(
        any(case.minor for case in path.cases)
        or (is_strengthened and all(case.weak for case in path.cases))
        for path in paths
    )


def restricted(operand: Scalar, cases: Container[Case]) -> Scalar:
    """Where one of `cases` is known to hold."""
    if not isinstance(operand, Either):
        return operand
    kept = [case._replace(minor=False) for case in operand.cases if case in cases]
    return Either(operand.element, operand.parts, kept)


def _shared(
    e: Emitter,
    compute: Callable[..., Scalar],
    operands: Sequence[Scalar],
    inputs: Inputs,
    paths: Sequence[Path],
    keeps_weak: bool,
) -> Scalar:
    columns = zip(operands, zip(*(path.cases for path in paths), strict=True), inputs, strict=True)
    result = compute(*(convert(e, restricted(x, cases), to) for x, cases, to in columns))
    python = [path for path in paths if keeps_weak and all(case.weak for case in path.cases)]
    if len(python) in (0, len(paths)):
        return Scalar(result.element, *result.parts, weak=bool(python))
    is_weak = joined(e, ops.OR, [path.when(e) for path in python])
    cases = [(False, e.invert(is_weak)), (True, is_weak)]
    return Either(result.element, result.parts, [Case(result.element, *x, None) for x in cases])


def _merged(
    e: Emitter,
    when: Value,
    found: Scalar,
    usual: Scalar,
    operands: Sequence[Scalar],
    paths: Sequence[Path],
) -> Scalar:
    """As `either`, but with no choice where the usual arithmetic gives a constant's result too."""
    if paths[1:] or cases_of(found)[1:] or not all(_is_known(x.parts) for x in paths[0].scalars):
        return either(e, when, found, usual)
    parts = tuple(map(evaluated, found.parts))
    found = Either(found.element, parts, [cases_of(found)[0]._replace(parts=parts)])
    result, given = either(e, when, found, usual), dict[Value, Value]()
    for operand, scalar in zip(operands, paths[0].scalars, strict=True):
        given.update(zip(operand.parts, recast(e, scalar, operand.element), strict=True))
    unchosen = recast(e, usual, result.element)
    if [evaluated(part, given=given) for part in unchosen] == [*recast(e, found, result.element)]:
        result.parts = tuple(unchosen)
    return result
