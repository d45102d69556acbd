"""Signatures such as `(n,m),(m)->(n)`, which make a function of one item run over stacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from fmatic.frontends.python.kernels import Axes, Core, batch_rank, spelt
from fmatic.frontends.python.numpy import creation
from fmatic.frontends.python.numpy.creation import as_array, as_operand
from fmatic.frontends.python.numpy.elementwise import into
from fmatic.frontends.python.refusals import BadType, BadValue, Outgrown
from fmatic.frontends.python.syntax.merges import Merge, Variables
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.extents import broadcast_shape
from fmatic.frontends.python.values.indexing import item_at
from fmatic.frontends.python.values.kinds import (
    ONE,
    ZERO,
    Array,
    Counted,
    Index,
    Operand,
    Scalar,
    Shape,
    describe,
    is_number,
    is_sequence,
)
from fmatic.frontends.python.values.scalars import literal, promoted
from fmatic.frontends.python.values.usual import common_type
from fmatic.ir.core import Region, Value, i64
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element


class Sizes:
    """The extent of each name in a signature, as the first array that has it says."""

    def __init__(self, e: Emitter) -> None:
        self.e = e
        self.known: dict[str, Value] = {}

    def match(self, name: str, shape: Shape, axes: Axes) -> Shape:
        if len(shape) != len(axes):
            raise BadValue(f"{name} has {len(shape)} axes, and the signature says {spelt(axes)}")
        return tuple(
            recipes.agreed(
                self.e,
                i64(size) if isinstance(size, int) else self.known.setdefault(size, extent),
                extent,
                f"{name}, which is {spelt(axes)} in the signature,",
            )
            for size, extent in zip(axes, shape, strict=True)
        )

    def inputs(self, core: Core, variables: Variables) -> None:
        """Checks the items among `variables`, and loads those that are one number."""
        for number, (name, axes) in enumerate(zip(variables, core.inputs, strict=False)):
            item = variables[name]
            shape = self.match(f"`{name}`", item.shape if isinstance(item, Array) else (), axes)
            if isinstance(item, Array):
                self.e.items.add(item.root)
                item = item.viewed(shape, item.steps)
                item = _with_an_axis(item) if number in core.arrays and not shape else item
                variables[name] = item if item.rank else recipes.load(self.e, item, ())

    def written(self, name: str, axes: Axes, out: Array | None, element: Element) -> Array:
        """What an output parameter is for one item. For one number it has one element."""
        if out:
            shape = self.match(f"`{name}`", out.shape, axes)
            return out.viewed(shape, out.steps) if axes else _with_an_axis(out)
        if any(isinstance(size, str) and size not in self.known for size in axes):
            raise BadValue(f"no input gives the size of `{name}`", advice="Pass it, as `out=`.")
        shape = tuple(i64(size) if isinstance(size, int) else self.known[size] for size in axes)
        zero = literal(element, 0)
        return recipes.deferred(self.e, element, shape or (ONE,), lambda index: zero, cost=0)

    def outputs(self, core: Core, result: object) -> list[Operand]:
        """The item of each output."""
        count = len(core.outputs)
        values = [result] if count == 1 else () if result is None else result
        if not is_sequence(values) or len(values) != count or (count == 1 and result is None):
            raise BadType(
                f"the signature has {count} outputs, and the function returns {describe(result)}"
            )
        items = [
            (creation.array if isinstance(x, Counted) else as_operand)(self.e, x) for x in values
        ]
        for number, (item, axes) in enumerate(zip(items, core.outputs, strict=True)):
            shape = self.match("the result", item.shape if isinstance(item, Array) else (), axes)
            if isinstance(item, Array) and shape != item.shape:
                items[number] = item.viewed(shape, item.steps)
        return items


def item_results(
    core: Core,
    sizes: Sizes,
    run: Callable[[Variables], object],
    variables: Variables,
    outs: Sequence[Array | None],
) -> list[Operand]:
    """What `run` returns for one item, or writes to the output parameters.

    Those are the items in `outs`. Where there is none, they are zeros of the inputs' common type,
    or of a higher kind if the function stores such numbers.
    """
    e = sizes.e
    if not core.written:
        return sizes.outputs(core, run(variables))
    given = [*variables.values()][: len(core.inputs)]
    inputs = [as_operand(e, x) for x in given if isinstance(x, (Array, Scalar)) or is_number(x)]
    elements = [promoted(inputs) if inputs else Element.f64] * len(outs)
    elements = core.output_types(given) if core.output_types else elements
    place = e.region, e.nesting, e.loop_depth, e.location
    while True:
        with e.at(attempt := Region()):
            columns = zip(core.written, core.outputs, outs, elements, strict=True)
            arrays = [sizes.written(*column) for column in columns]
            _set_open(arrays, outs, not core.output_types)
            try:
                run({**variables, **dict(zip(core.written, arrays, strict=True))})
                break
            except Outgrown as error:
                serials = [array.root.serial for array in arrays]
                if error.serial not in serials:
                    raise
                number = serials.index(error.serial)
                elements[number] = promoted([Scalar(elements[number]), Scalar(error.element)])
        e.region, e.nesting, e.loop_depth, e.location = place
    e.region.ops += attempt.ops
    _set_open(arrays, outs, False)
    pairs = zip(arrays, core.outputs, strict=True)
    return [array if axes else recipes.load(e, array, [ZERO]) for array, axes in pairs]


def _set_open(arrays: Sequence[Array], outs: Sequence[Array | None], is_open: bool) -> None:
    """Whether the outputs that are made take their dtypes from what is stored in them."""
    for array, out in zip(arrays, outs, strict=True):
        for storage in () if out else array.root.storage:
            storage.is_open = is_open


def apply(
    e: Emitter, core: Core, run: Callable[[Variables], object], variables: Variables, out: object
) -> object:
    """A call from inside another kernel. `run` translates the function for one item."""
    sizes, outs = Sizes(e), out if is_sequence(out) else [out] * len(core.outputs)
    if len(outs) != len(core.outputs):
        raise BadValue(f"`out` must be a tuple of {len(core.outputs)} arrays")
    if core.written and all(isinstance(x, Array) for x in outs):
        _write_in_place(e, core, run, variables, [as_array(e, x) for x in outs])
        return outs[0] if len(outs) == 1 else tuple(outs)
    each = partial(item_results, core, sizes, run, outs=[None] * len(outs))
    results = over_stacks(e, core.inputs, each, variables, sizes)
    results = [into(e, target, result) for target, result in zip(outs, results, strict=True)]
    return results[0] if len(results) == 1 else tuple(results) or None


def _write_in_place(
    e: Emitter,
    core: Core,
    run: Callable[[Variables], object],
    variables: Variables,
    outs: Sequence[Array],
) -> None:
    """The outputs are stacks like the inputs, which are copied first if they may overlap those."""

    def write(items: Variables) -> Sequence[Operand]:
        run(items)
        return []

    stacks = dict([*variables.items()][: len(core.inputs)])
    for name, value in stacks.items():
        if isinstance(value, Array) and any(recipes.reads(value) & x.root.storage for x in outs):
            stacks[name] = copy = recipes.snapshot(e, value)
            recipes.materialise(e, copy.root)
    for name, out, axes in zip(core.written, outs, core.outputs, strict=True):
        stacks[name] = out if axes else _with_an_axis(out)
    layout = [*core.inputs, *(axes or (1,) for axes in core.outputs)]
    others = {name: value for name, value in variables.items() if name not in stacks}
    over_stacks(e, layout, write, stacks | others, Sizes(e))


def _with_an_axis(array: Array) -> Array:
    return array.viewed((*array.shape, ONE), (*array.steps, ()))


def over_stacks(
    e: Emitter,
    inputs: Sequence[Axes],
    run: Callable[[Variables], Sequence[Operand]],
    variables: Variables,
    sizes: Sizes,
) -> Sequence[Operand]:
    """The stack of each result that `run` gives for one item of the first few `variables`."""
    stacks = {}
    for name, axes in zip(list(variables), inputs, strict=False):
        value = variables[name]
        value = as_operand(e, value) if is_sequence(value) else value
        if isinstance(value, Array):
            stacks[name] = value, batch_rank(name, value.rank, axes)
    batch = broadcast_shape(e, [(), *(x.shape[:rank] for x, rank in stacks.values())])
    stretched = {
        name: recipes.stretched(e, array, batch + array.shape[rank:])
        for name, (array, rank) in stacks.items()
    }
    before = Merge(e, {}, ())
    before.regions.append(loops := Region())
    e.loop_depth += bool(batch)
    with e.at(loops), e.nest(batch) as index:
        variables.update({name: item_at(e, stack, index) for name, stack in stretched.items()})
        sizes.inputs(Core(tuple(inputs), ()), variables)
        results = run(variables)
        if batch:
            results = [_stacked(e, before, batch, index, item) for item in results]
    e.loop_depth -= bool(batch)
    e.region.ops += loops.ops
    return results


def _stacked(e: Emitter, before: Merge, batch: Shape, index: Index, item: Operand) -> Array:
    shape = [before.common([extent]) for extent in (item.shape if isinstance(item, Array) else ())]
    if None in shape:
        raise CompileError("the size of this kernel's result differs from one item to the next")
    element = common_type(e, [item], strong=True)
    with e.at(before.gap):
        stack = recipes.allocate(e, element, [*batch, *filter(None, shape)])
    recipes.assign(e, item_at(e, stack, index), item)
    return stack
