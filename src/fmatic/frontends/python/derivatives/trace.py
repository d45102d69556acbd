"""Translates a call of the function that is differentiated, into the region of one operation.

Its chosen arguments and its results pass through dense arrays, each of which has a *shadow* of the
same layout for its tangent or cotangent. The pass in `opt/derive` does the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from fmatic.frontends.python.derivatives.steering import own_poles
from fmatic.frontends.python.numpy.creation import as_array, as_operand
from fmatic.frontends.python.numpy.elementwise import operator
from fmatic.frontends.python.numpy.reductions import sum_
from fmatic.frontends.python.refusals import BadType, BadValue, NeverReturns, no_complex_derivatives
from fmatic.frontends.python.syntax.merges import Merge
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    Array,
    Operand,
    Root,
    Scalar,
    Shape,
    Storage,
    describe,
    is_number,
    is_sequence,
    whole,
)
from fmatic.frontends.python.values.layouts import dense_strides
from fmatic.frontends.python.values.scalars import is_weak, literal
from fmatic.ir import ops
from fmatic.ir.core import Op, Region, Value, constant
from fmatic.ir.errors import CompileError
from fmatic.ir.records import entity
from fmatic.ir.trees import leaves, mapped, with_leaves
from fmatic.ir.types import PTR


@entity
class Crossing:
    """An argument or result, in dense memory outside the region."""

    memory: Array
    is_scalar: bool

    def value(self, e: Emitter, array: Array) -> Operand:
        """`array` has the same shape, and becomes a number if this was one."""
        return recipes.load(e, array, ()) if self.is_scalar else array

    def blank(self, e: Emitter) -> Array:
        return recipes.allocate(e, self.memory.element, self.memory.shape)

    def filled(self, e: Emitter, number: int) -> Array:
        recipes.assign(e, shadow := self.blank(e), literal(self.memory.element, number))
        return shadow

    def holding(self, e: Emitter, value: object, what: str) -> Array:
        given = as_array(e, value)
        if given.rank != self.memory.rank:
            raise BadValue(f"{what} has {given.rank} axes, where {self.memory.rank} are needed")
        for pair in zip(given.shape, self.memory.shape, strict=True):
            recipes.agreed(e, *pair, what)
        recipes.assign(e, shadow := self.blank(e), given)
        return shadow


class Trace:
    """One call of a function, translated into a region that is not yet part of the code.

    The function cannot change its arguments: where it writes to one, it gets a copy.
    """

    def __init__(
        self,
        e: Emitter,
        run: Callable[[Sequence[object]], object],
        args: Sequence[object],
        places: Sequence[int],
    ) -> None:
        self.e = e
        self.chosen = [args[place] for place in places]
        self.inputs = [self._stored(leaf) for leaf in leaves(self.chosen)]
        self._before = Merge(e, {}, ())
        copied: set[int] = set()
        e.derivatives += 1
        try:
            while written := self._attempt(run, args, places, copied):
                copied |= written
        except NeverReturns:
            raise CompileError("the function that is differentiated always raises") from None
        finally:
            e.derivatives -= 1

    def _stored(self, value: object) -> Crossing:
        e = self.e
        operand = as_operand(e, value) if is_number(value) else value
        if not isinstance(operand, (Scalar, Array)) or not is_real(operand):
            raise BadType(
                f"a derivative is taken along real floats, and not {describe(value)}",
                advice="Convert it to a float, or choose another argument with `argnums`.",
            )
        if isinstance(operand, Array) and _is_dense(e, operand):
            return Crossing(operand, False)
        shape = operand.shape if isinstance(operand, Array) else ()
        recipes.assign(e, memory := recipes.allocate(e, operand.element, shape), operand)
        return Crossing(memory, isinstance(operand, Scalar))

    def _attempt(
        self,
        run: Callable[[Sequence[object]], object],
        args: Sequence[object],
        places: Sequence[int],
        copied: set[int],
    ) -> set[int]:
        """Gives the numbers of the arrays that turned out to be written, and were not `copied`."""
        e, self.region = self.e, Region()
        self._before.regions.append(self.region)
        self.outputs: list[Crossing] = []
        inputs, aliases = iter(self.inputs), list[Storage]()

        def seen(is_chosen: bool, value: object) -> object:
            if is_chosen:
                crossing = next(inputs)
                array = self._inside(crossing.memory)
                if crossing.is_scalar:
                    number = recipes.load(e, array, ()).value
                    return Scalar(array.element, number, weak=is_weak(as_operand(e, value)))
            elif isinstance(value, Array) and not value.root.read_only:
                array = _alias(e, value, *recipes.pinned(e, value))
            else:
                return value
            if isinstance(value, Array) and value.root in e.items:
                e.items.add(array.root)
            aliases.extend(array.root.storage)
            return recipes.snapshot(e, array) if len(aliases) - 1 in copied else array

        with e.at(self.region):
            inner = {x: mapped(partial(seen, True), args[x]) for x in places}
            given = [
                inner[x] if x in inner else mapped(partial(seen, False), arg)
                for x, arg in enumerate(args)
            ]
            self.result = mapped(self._returned, run(given))
            e.yield_()
        return {number for number, storage in enumerate(aliases) if storage.written}

    def _inside(self, memory: Array) -> Array:
        """The same memory through a new parameter of the region, along which derivatives flow."""
        self.region.params += (pointer := Value(PTR),)
        return _alias(self.e, memory, pointer)

    def _returned(self, value: object) -> object:
        e = self.e
        if not (isinstance(value, (Scalar, Array)) or is_number(value)):
            advice = "Return the arrays that it writes, or give the kernel a `signature`."
            raise BadType(
                f"the function that is differentiated returns {describe(value)}",
                advice=advice if value is None else "",
            )
        operand = as_operand(e, value)
        extents = operand.shape if isinstance(operand, Array) else ()
        shape = [self._before.common([extent]) for extent in extents]
        if None in shape:
            raise CompileError("the size of a differentiated result depends on what is computed")
        with e.at(self._before.gap):
            memory = recipes.allocate(e, operand.element, list(filter(None, shape)))
            _pointer(e, memory)
        crossing = Crossing(memory, isinstance(operand, Scalar))
        self.outputs += [crossing] * is_real(operand)
        recipes.assign(e, self._inside(memory) if is_real(operand) else memory, operand)
        return crossing

    def emit(self, code: ops.Opcode, *directions: Sequence[Array]) -> None:
        """Each direction has a shadow for each input and then each output."""
        memories = [crossing.memory for crossing in (*self.inputs, *self.outputs)]
        pointers = [_pointer(self.e, x) for arrays in (memories, *directions) for x in arrays]
        self.e.region.ops.append(
            Op(code, pointers, location=self.e.location, regions=(self.region,))
        )

    def pushed_forward(self, tangents: Sequence[object]) -> dict[Crossing, Array]:
        """Emits forward mode, from a tangent for each input to one for each output."""
        pairs = zip(self.inputs, tangents, strict=True)
        seeds = [crossing.holding(self.e, tangent, "a tangent") for crossing, tangent in pairs]
        if self._gives_a_number and any(own_poles(self.region)):
            return {self.outputs[0]: self._along_gradient(seeds)}
        found = {crossing: crossing.blank(self.e) for crossing in self.outputs}
        self.emit(ops.FORWARD, [*seeds, *found.values()])
        return found

    @property
    def _gives_a_number(self) -> bool:
        return [x.memory.rank for x in self.outputs] == [0]

    def _along_gradient(self, tangents: Sequence[Array]) -> Array:
        """The same by reverse mode, which alone takes the limit where eigenvalues repeat."""
        e, (output,) = self.e, self.outputs
        shadows, total = [x.filled(e, 0) for x in self.inputs], output.filled(e, 0)
        self.emit(ops.REVERSE, [*shadows, output.filled(e, 1)])
        for pair in zip(shadows, tangents, strict=True):
            part = sum_(e, operator(e, "multiply", *pair))
            recipes.assign(e, total, operator(e, "add", recipes.load(e, total, ()), part))
        return total

    def pulled_back(
        self, cotangents: Sequence[object], is_stack: bool = False
    ) -> tuple[object, ...]:
        """Emits reverse mode, from a cotangent for each output to one for each chosen argument.

        With `is_stack`, the output has one number for each of some separate items.
        """
        if not is_stack and not self._gives_a_number:
            # A limit at repeated eigenvalues would miss how the cotangents depend on those.
            for op in own_poles(self.region):
                op.operands = (*op.operands[:2], constant(op.result.type, -1))
        pairs = zip(self.outputs, cotangents, strict=True)
        seeds = [crossing.holding(self.e, given, "a cotangent") for crossing, given in pairs]
        shadows = [crossing.filled(self.e, 0) for crossing in self.inputs]
        self.emit(ops.REVERSE, [*shadows, *seeds])
        gradients = self.gradients(shadows)
        assert is_sequence(gradients)
        return tuple(gradients)

    def results(self, shadows: Mapping[Crossing, Array] | None = None) -> object:
        """What the function returned, or else the shadow of each of those."""

        def leaf(crossing: Crossing) -> object:
            array = crossing.memory if shadows is None else shadows.get(crossing)
            return crossing.value(self.e, array or crossing.filled(self.e, 0))

        return mapped(leaf, self.result)

    def gradients(self, shadows: Sequence[Array]) -> object:
        """One for each chosen argument, in its form."""
        return with_leaves(
            self.chosen, [x.value(self.e, s) for x, s in zip(self.inputs, shadows, strict=True)]
        )


def is_real(operand: Operand) -> bool:
    if operand.element.parts == 2:
        raise no_complex_derivatives()
    return operand.element.part.is_float


def _is_dense(e: Emitter, array: Array) -> bool:
    if array.root.recipe:
        return False
    pairs = zip(
        recipes.pinned(e, array)[1],
        dense_strides(e, array.element, array.shape),
        strict=True,
    )
    return all(e.same(*pair) for pair in pairs)


def _pointer(e: Emitter, array: Array) -> Value:
    return recipes.pinned(e, array)[0]


def _alias(e: Emitter, array: Array, pointer: Value, strides: Shape | None = None) -> Array:
    """Memory that `array` describes, as a root of its own. Without strides it is dense."""
    root = Root(array.element, array.shape, e.next_serial())
    for storage in root.storage:
        storage.is_pinned = True
    root.pointer, root.is_dense = pointer, strides is None
    root.strides = dense_strides(e, root.element, root.shape) if strides is None else strides
    return whole(root)
