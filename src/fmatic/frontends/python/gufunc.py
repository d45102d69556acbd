"""Signatures such as `(n,m),(m)->(n)`, which make a function of one item run over stacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fmatic.frontends.python.kernels import Axes, Core, batch_rank, spelt
from fmatic.frontends.python.numpy.creation import as_operand
from fmatic.frontends.python.numpy.elementwise import into
from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.frontends.python.syntax.merges import Merge, Variables
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.extents import broadcast_shape
from fmatic.frontends.python.values.indexing import item_at
from fmatic.frontends.python.values.kinds import (
    Array,
    Index,
    Operand,
    Shape,
    describe,
    is_sequence,
)
from fmatic.ir.core import Region, Value, i64
from fmatic.ir.errors import CompileError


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
                f"{name}, whose axes are {spelt(axes)},",
            )
            for size, extent in zip(axes, shape, strict=True)
        )

    def inputs(self, core: Core, variables: Variables) -> None:
        """Checks the items among `variables`, and loads those that are one number."""
        for name, axes in zip(variables, core.inputs, strict=False):
            item = variables[name]
            shape = self.match(f"`{name}`", item.shape if isinstance(item, Array) else (), axes)
            if isinstance(item, Array):
                self.e.items.add(item.root)
                item = item.viewed(shape, item.steps)
                variables[name] = item if shape else recipes.load(self.e, item, ())

    def outputs(self, core: Core, result: object) -> list[Operand]:
        """The item of each output."""
        count = len(core.outputs)
        values = [result] if count == 1 else () if result is None else result
        if not is_sequence(values) or len(values) != count or (count == 1 and result is None):
            raise BadType(
                f"the signature has {count} outputs, and the function returns {describe(result)}"
            )
        items = [as_operand(self.e, value) for value in values]
        for number, (item, axes) in enumerate(zip(items, core.outputs, strict=True)):
            shape = self.match("the result", item.shape if isinstance(item, Array) else (), axes)
            if isinstance(item, Array) and shape != item.shape:
                items[number] = item.viewed(shape, item.steps)
        return items


def apply(
    e: Emitter, core: Core, run: Callable[[Variables], object], variables: Variables, out: object
) -> object:
    """A call from inside another kernel. `run` translates the function for one item."""
    sizes = Sizes(e)
    results = over_stacks(e, core.inputs, lambda x: sizes.outputs(core, run(x)), variables, sizes)
    outs = out if is_sequence(out) else [out] * len(results)
    results = [into(e, target, result) for target, result in zip(outs, results, strict=True)]
    return results[0] if len(results) == 1 else tuple(results) or None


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
    with e.at(before.gap):
        stack = recipes.allocate(e, item.element, [*batch, *filter(None, shape)])
    recipes.assign(e, item_at(e, stack, index), item)
    return stack
