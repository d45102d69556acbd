"""How much a function or a loop does, roughly: enough to tell long calls from short ones.

The unit is one simple operation in a loop that vectorises well.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from fmatic.ir import ops
from fmatic.ir.core import Op, Region, Value, known_int
from fmatic.ir.records import NamedTuple
from fmatic.ir.signature import Derived, Element, Program, Size, product, total

THREADED_WORK = 12_000_000  # even at the peak rate, longer than it takes to wake a thread
GUESSED_COUNT = 16  # of a loop whose count depends on the data

_WEIGHTS = {
    ops.STORE: 16,
    ops.FDIV: 16,
    ops.SQRT: 16,
    ops.SDIV: 64,
    ops.SREM: 64,
    ops.IF: 16,
    ops.JUMP: 64,
    ops.MATH: 64,
}
_MOST_STEPS = 8  # of arithmetic behind one loop's count
_NEVER_REACHED = 1 << 60  # by the count of a loop that ends

# Operations whose result is no larger in magnitude than their operands' sum, or than the first.
_SUMS = {ops.ADD, ops.SUB, ops.SMIN, ops.SMAX, ops.UMIN, ops.UMAX, ops.SELECT}
_SHRINKING = {ops.SDIV, ops.SREM, ops.ASHR, ops.SEXT, ops.NARROW}
_OPERATORS = {
    ops.ADD: "+",
    ops.SUB: "-",
    ops.MUL: "*",
    ops.SDIV: "//",
    **dict.fromkeys((ops.SMIN, ops.UMIN), "min"),
    **dict.fromkeys((ops.SMAX, ops.SELECT), "max"),
}


class Work(NamedTuple):
    size: Size
    is_bound: bool  # every count follows from the arrays' extents
    counts: Mapping[str, int] = {}  # the size's other names, each with its integer argument's place


def region_work(top: Region, count: Callable[[Op], Size | None]) -> Work:
    """`count` gives that of a `for`, if it is known. It is asked of outer loops first."""
    terms: list[Size] = []
    is_bound = True
    pending: list[tuple[Region, Size]] = [(top, 1)]
    while pending:
        region, runs = pending.pop()
        weight = 0
        for op in region.ops:
            weight += _WEIGHTS.get(op.code, 1)
            if op.regions or op.code is ops.CALL:
                repeats = 1 if op.code in (ops.IF, ops.BLOCK) else None
                known = count(op) if op.code is ops.FOR else repeats
                is_bound &= known is not None
                inner_runs = product(runs, GUESSED_COUNT if known is None else known)
                pending += [(inner, inner_runs) for inner in op.regions]
        terms.append(product(runs, weight))
    return Work(total(terms), is_bound)


def work_of(program: Program) -> Work:
    """Of one call, in terms of the signature's names and its integer arguments."""
    function = program.module.functions[program.signature.name]
    names = program.signature.names
    given: dict[Value, Size] = dict(zip(function.params[::-1], names[::-1], strict=False))
    bounds: dict[Value, Size | None] = {**given}
    counts, params = {}, iter(function.params)
    for place, argument in enumerate(program.signature.arguments):
        parts = argument.type.parts if isinstance(argument.type, Element) else 1
        param, *_ = [next(params) for _ in range(parts)]
        if argument.type in (Element.i32, Element.i64):
            given[param] = name = f"argument {place}"
            counts[name] = place
    used: set[Size] = set()

    def count(loop: Op) -> Size | None:
        (body,) = loop.regions
        bound = _magnitude(loop.operands[0], bounds, _MOST_STEPS)
        # The count of a loop that can stop early is only a limit, and often a huge one.
        if bound is None and not any(op.code in (ops.JUMP, ops.RETURN) for op in body.walk()):
            exact = _as_size(loop.operands[0], given, used, _MOST_STEPS)
            bound = None if exact is None else _derived("max", exact, 0)
        bounds[body.params[0]], given[body.params[0]] = bound, 0
        return bound

    size, is_bound, _ = region_work(function.body, count)
    counts = {name: place for name, place in counts.items() if name in used}
    return Work(size, is_bound and not counts, counts)


def _as_size(value: Value, given: Mapping[Value, Size], used: set[Size], steps: int) -> Size | None:
    """With signs, as `stop - start` may be far less than either. Notes what it takes of `given`."""
    if value in given:
        used.add(given[value])
        return given[value]
    op = value.op
    if op is None or not steps or not (op.code in _OPERATORS or op.code is ops.SEXT):
        return known_int(value)
    left, *rest = [_as_size(operand, given, used, steps - 1) for operand in op.operands[-2:]]
    if left is None or not rest:
        return left
    (right,) = rest
    if right is None or (op.code is ops.SDIV and not (isinstance(right, int) and right > 0)):
        return None
    return _derived(_OPERATORS[op.code], left, right)


def _derived(operator: str, left: Size, right: Size) -> Size:
    """Without the steps that change nothing, since every call computes what is left."""
    is_repeat = isinstance(left, Derived) and (left.operator, left.right) == ("max", right)
    is_huge = isinstance(right, int) and right > _NEVER_REACHED
    idle = (operator == "max" and is_repeat) or (operator == "min" and is_huge)
    return left if idle else Derived(operator, left, right)


def _magnitude(value: Value, bounds: dict[Value, Size | None], steps: int) -> Size | None:
    if value in bounds:
        return bounds[value]
    if (known := known_int(value)) is not None:
        return abs(known)
    if not value.type.is_int:
        return 1  # a condition
    op = value.op
    if op is None or not steps or not (op.code is ops.MUL or op.code in _SUMS | _SHRINKING):
        return None
    operands = op.operands[:1] if op.code in _SHRINKING else op.operands
    found = [_magnitude(operand, bounds, steps - 1) for operand in operands]
    parts = [part for part in found if part is not None]
    bounds[value] = None
    if parts == found:
        bounds[value] = product(*parts) if op.code is ops.MUL else total(parts)
    return bounds[value]
