"""Gradients, Jacobians and their products with vectors: the shadows that each seeds and reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

from fmatic.frontends.python import gufunc
from fmatic.frontends.python.derivatives.request import Derivative, chosen_places, place_of
from fmatic.frontends.python.derivatives.steering import own_poles
from fmatic.frontends.python.derivatives.steps import Caller
from fmatic.frontends.python.derivatives.steps import apply_step as apply_step
from fmatic.frontends.python.derivatives.trace import (
    Crossing,
    Trace,
    is_real,
)
from fmatic.frontends.python.numpy.creation import as_operand
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.syntax.merges import Variables
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    ZERO,
    Array,
    Index,
    Method,
    Operand,
    Scalar,
    Shape,
    describe,
    is_sequence,
)
from fmatic.frontends.python.values.scalars import convert, literal
from fmatic.ir import ops
from fmatic.ir.core import Value, i64, known_int
from fmatic.ir.signature import Element
from fmatic.ir.trees import leaves, mapped, with_leaves

_MOST_TOGETHER = 16  # rows or columns of a Jacobian that share one evaluation of the function
_REVERSE_COST = 1.5  # of a row of a Jacobian, where a column costs 1


def _gradient(trace: Trace, is_sum: bool) -> object:
    """With `is_sum`, the result may be a stack of numbers, whose sum is differentiated."""
    e, output = trace.e, trace.result
    if not (isinstance(output, Crossing) and trace.outputs and (is_sum or not output.memory.rank)):
        raise BadType(
            f"a gradient needs a function that returns one float, not {describe(trace.results())}",
            advice="Sum the result, or use `fm.jacobian`.",
        )
    shadows = [crossing.filled(e, 0) for crossing in trace.inputs]
    trace.emit(ops.REVERSE, [*shadows, output.filled(e, 1)])
    return trace.gradients(shadows)


def _jacobian(trace: Trace, is_single: bool) -> object:
    """Takes a column for each input element or a row for each output one, whichever is less."""
    e = trace.e
    sizes = [[e.product(x.memory.shape) for x in side] for side in (trace.inputs, trace.outputs)]
    columns, rows = (sum(e.typical(size) or _MOST_TOGETHER for size in side) for side in sizes)
    # Only reverse mode takes the limit where eigenvalues repeat.
    is_forward = columns <= _REVERSE_COST * rows and not any(own_poles(trace.region))
    seeded, found = (trace.inputs, trace.outputs) if is_forward else (trace.outputs, trace.inputs)
    *starts, count = accumulate([ZERO, *sizes[not is_forward]], e.add)
    tables = [recipes.allocate(e, x.memory.element, (count, *x.memory.shape)) for x in found]

    def shadows(direction: Value) -> list[Array]:
        seeds = [
            _unit(e, x.memory, e.sub(direction, start))
            for x, start in zip(seeded, starts, strict=True)
        ]
        parts = [
            table.viewed(table.shape[1:], table.steps[1:], (direction, *table.offsets[1:]))
            for table in tables
        ]
        for part in () if is_forward else parts:
            recipes.assign(e, part, literal(part.element, 0))
        return [*seeds, *parts] if is_forward else [*parts, *seeds]

    code, known = ops.FORWARD if is_forward else ops.REVERSE, known_int(count)
    if known is not None and known <= _MOST_TOGETHER:
        trace.emit(code, *(shadows(i64(direction)) for direction in range(known)))
    else:
        with e.nest([count]) as (direction,):
            trace.emit(code, shadows(direction))

    def block(output: Crossing, place: int) -> Operand:
        given, rank = trace.inputs[place].memory, output.memory.rank
        if not is_real(output.memory):
            raise BadType(f"a Jacobian needs a function of floats, not {describe(output.memory)}")
        number = trace.outputs.index(output)
        table = tables[number if is_forward else place]

        def element(index: Index) -> Scalar:
            along, rest = (
                (index[rank:], index[:rank]) if is_forward else (index[:rank], index[rank:])
            )
            flat = _flat(e, along, given.shape if is_forward else output.memory.shape)
            at = e.add(starts[place if is_forward else number], flat)
            return convert(e, recipes.load(e, table, [at, *rest]), given.element)

        shape = (*output.memory.shape, *given.shape)
        return recipes.deferred(e, given.element, shape, element, [table]) if shape else element(())

    def row(output: Crossing) -> object:
        blocks = [block(output, place) for place in range(len(trace.inputs))]
        return with_leaves(trace.chosen[0] if is_single else tuple(trace.chosen), blocks)

    return mapped(row, trace.result)


def _flat(e: Emitter, index: Index, shape: Shape) -> Value:
    position: Value = ZERO
    for subscript, extent in zip(index, shape, strict=True):
        position = e.add(e.mul(position, extent), subscript)
    return position


def _unit(e: Emitter, like: Array, position: Value) -> Array:
    """Zeros, with a one at `position` if that lies within."""
    unit = recipes.allocate(e, like.element, like.shape)
    with e.nest(like.shape) as index:
        is_there = Scalar(Element.bool, e.compare(ops.EQ, _flat(e, index, like.shape), position))
        recipes.store(e, unit, index, is_there)
    return unit


def call(
    caller: Caller, e: Emitter, derivative: Derivative, /, *args: object, **named: object
) -> object:
    """A call of what `grad`, `jacobian` and their like give."""
    e.location = place_of(derivative) or e.location
    places = chosen_places(derivative.argnums, len(args))
    is_single = isinstance(derivative.argnums, int)

    def of_one(given: Sequence[object]) -> object:
        trace = Trace(e, lambda inner: caller(derivative.function, inner, named), given, places)
        if derivative.kind == "jacobian":
            return _jacobian(trace, is_single)
        found = _gradient(trace, derivative.is_sum)
        assert is_sequence(found)
        gradient = found[0] if is_single else tuple(found)
        return (trace.results(), gradient) if derivative.kind == "value_and_grad" else gradient

    if not derivative.inputs:
        return of_one(args)
    form: list[object] = []

    def of_item(variables: Variables) -> Sequence[Operand]:
        form.append(of_one([*variables.values()]))
        return [as_operand(e, leaf) for leaf in leaves(form[-1])]

    variables: Variables = {f"argument {place}": value for place, value in enumerate(args)}
    stacks = gufunc.over_stacks(e, derivative.inputs, of_item, variables, gufunc.Sizes(e))
    return with_leaves(form[-1], stacks)


def _trace_of_all(caller: Caller, e: Emitter, function: object, primals: object) -> Trace:
    e.location = place_of(function) or e.location
    if not is_sequence(primals):
        raise BadType(
            f"the primals are a tuple with one for each argument, not {describe(primals)}"
        )
    return Trace(e, lambda inner: caller(function, inner, {}), primals, range(len(primals)))


def _matching(tree: object, crossings: Sequence[Crossing], what: str) -> list[object]:
    given = leaves(tree)
    if len(given) != len(crossings):
        raise BadValue(f"{len(crossings)} {what}s are needed, and there are {len(given)}")
    return given


def jvp(caller: Caller, e: Emitter, f: object, primals: object, tangents: object) -> object:
    trace = _trace_of_all(caller, e, f, primals)
    found = trace.pushed_forward(_matching(tangents, trace.inputs, "tangent"))
    return trace.results(), trace.results(found)


def vjp(caller: Caller, e: Emitter, f: object, *primals: object) -> object:
    """The pullback runs the function again, on the primals as they are now."""
    kept = mapped(lambda x: recipes.snapshot(e, x) if isinstance(x, Array) else x, primals)
    trace = _trace_of_all(caller, e, f, primals)
    trace.emit(ops.FORWARD)
    return trace.results(), Method(partial(pull_back, caller), (f, kept), "the pullback")


def pull_back(caller: Caller, e: Emitter, call: tuple[object, object], cotangent: object) -> object:
    trace = _trace_of_all(caller, e, *call)
    results = [leaf for leaf in leaves(trace.result) if isinstance(leaf, Crossing)]
    pairs = zip(results, _matching(cotangent, results, "cotangent"), strict=True)
    return trace.pulled_back([given for x, given in pairs if is_real(x.memory)])


def _maker(kind: str, caller: Caller, e: Emitter, f: object, argnums: object = 0) -> object:
    derivative = Derivative.of(kind, f, argnums)
    return Method(partial(call, caller), derivative, kind)


FUNCTIONS: dict[str, Callable[..., object]] = {
    **{kind: partial(_maker, kind) for kind in ("grad", "value_and_grad", "jacobian", "hessian")},
    "jvp": jvp,
    "vjp": vjp,
    "pull_back": pull_back,
}
