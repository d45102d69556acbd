"""A Python function as a whole program: its parameters, its results, and any loop over items."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import FunctionType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fmatic.frontends.einsum.path import SMALL_ITEM
from fmatic.frontends.python import gufunc
from fmatic.frontends.python.containers.lessons import Learnt, Lessons
from fmatic.frontends.python.kernels import Core, batch_rank
from fmatic.frontends.python.numbers.overflow import place_checks
from fmatic.frontends.python.numpy.creation import as_array
from fmatic.frontends.python.refusals import BadType, BadValue, NeedsValues, NeverReturns
from fmatic.frontends.python.results import Output, Results, Terms, array_at
from fmatic.frontends.python.syntax.calls import Calls, Closure
from fmatic.frontends.python.syntax.merges import Variables
from fmatic.frontends.python.syntax.outside import Assumption, NumpyArray, Outside
from fmatic.frontends.python.values.emitter import Emitter, close_gaps
from fmatic.frontends.python.values.kinds import (
    Array,
    Listed,
    Scalar,
    Storage,
    describe,
    is_sequence,
    regrouped,
)
from fmatic.frontends.python.values.scalars import element_named, is_integer
from fmatic.ir import ops
from fmatic.ir.core import FLAGGED, STRICT, Flags, Module, Value
from fmatic.ir.errors import CompileError, OtherType
from fmatic.ir.guards import Guards
from fmatic.ir.parameters import Parameters, returned_type
from fmatic.ir.signature import Argument, ArrayType, Element, Program, Signature, Size
from fmatic.ir.types import I8, PTR
from fmatic.late import Late, load

if TYPE_CHECKING:
    from fmatic.frontends.python.containers import functions as containers
else:
    containers = Late("fmatic.frontends.python.containers.functions")

_HEAP = ("malloc", "realloc", "free")  # the code calls these, so no function may have their names
_DROP_INS = "fmatic.api.linalg."


class Request(NamedTuple):
    """A function, and for each of its parameters an `Argument`, a constant or a tuple of those."""

    function: FunctionType
    arguments: Mapping[str, object]
    flags: Flags = STRICT
    core: Core | None = None
    outs: Sequence[Argument | None] = ()  # the caller's arrays for the outputs of `core`
    estimates: Mapping[str, int] = {}
    least_extents: Mapping[str, int] = {}  # what callers promise of run-time extents
    overlapping: bool = False  # whether arrays that are written may share memory with others
    sizes: Mapping[str, int] = {}  # of the call at hand
    # Whether Python takes the results. Then they are views where NumPy's are, in NumPy's order, and
    # of the type of their path, and the code warns as NumPy does.
    as_numpy: bool = False
    sizing: Collection[str] = ()  # integers that are compiled in, where a call gives their values


class Translation(NamedTuple):
    """The program's arguments are those requested, in order, then `outs`, then `held`."""

    program: Program
    result: object  # an `Output`, `View` or `Choice`, a constant or a tuple of those
    held: Sequence[NumpyArray]
    assumptions: Sequence[Assumption]
    errors: Mapping[str, type[BaseException]]
    extents: frozenset[int]  # of the constants that it uses
    conditions: Sequence[tuple[Size, int, int]]  # sizes, and the ranges in which it holds


def arguments_in(tree: object) -> Iterator[Argument]:
    if isinstance(tree, Argument):
        yield tree
    elif is_sequence(tree):
        for item in tree:
            yield from arguments_in(item)


def translate(request: Request) -> Translation:
    lessons = Lessons()
    while True:
        with suppress(Learnt):
            try:
                return _attempt(request, lessons)
            except NeedsValues as error:
                if error.place is None or error.names - {*request.sizing}:
                    raise
                lessons.learn([error.place])


def _attempt(request: Request, lessons: Lessons) -> Translation:
    translator = _Translator(request)
    translator.e.lessons = lessons
    try:
        return translator.translation()
    except RecursionError:
        raise CompileError("this is nested too deeply", translator.e.location) from None
    except CompileError as error:
        error.location = error.location or translator.e.location
        error.args = error.cause, error.location, error.advice
        raise
    except Exception as error:  # from an object of the user's, or from a fault of ours
        cause = f"this cannot be compiled: {type(error).__name__}: {error}"
        raise CompileError(cause, translator.e.location) from error


class _Translator:
    def __init__(self, request: Request) -> None:
        self.request = request
        name = request.function.__name__
        self.name = name if name.isidentifier() and name.isascii() else "kernel"
        self.name += "_" * (name in _HEAP)
        self.arguments = list(arguments_in([*request.arguments.values(), *request.outs]))
        signature = Signature(self.name, tuple(self.arguments))
        self.parameters = p = Parameters(signature, request.estimates)
        self.e = p.builder = e = Emitter(p.function.body, request.estimates)
        e.extents = {
            p.size(size): size
            for argument in self.arguments
            if isinstance(argument.type, ArrayType)
            for size in argument.type.shape
            if isinstance(size, str)
        } | {p.size(argument.size): argument.size for argument in self.arguments if argument.size}
        e.least_extents = request.least_extents
        self.names = [p.size(name) for name in signature.names]
        e.strides = {
            p.size(name): name for name in signature.names if p.size(name) not in e.extents
        }
        e.guards = Guards(request.sizes)
        e.is_live, e.ledger.warns = request.as_numpy, frozenset(FLAGGED if request.as_numpy else ())
        e.is_drop_in = e.is_live and str(request.function.__module__).startswith(_DROP_INS)
        self.inputs = list(p.arguments)  # the parameters of each argument
        self.storage = [Storage(-1 - n, is_argument=True) for n in range(len(self.arguments))]
        self.anywhere = [Storage(is_argument=True)] if request.overlapping else []
        self.results = Results(e, p, self.arguments, request.as_numpy, request.sizing)
        self.held: dict[int, tuple[NumpyArray, Array]] = {}
        self.outside = Outside(e, self._hold)
        self.calls = Calls(e, self.outside)
        self.calls.globals.update(self.anywhere)

    def translation(self) -> Translation:
        function: object = self.request.function  # a type checker would bind it as a method
        assert isinstance(function, FunctionType)
        closure = self.calls.closure(function)
        self.e.location = closure.body.location(closure.body.node)
        if derivative := getattr(function, "derivative", None):  # whose source is generated
            self.e.location = load("frontends.python.derivatives.request:place_of")(derivative)
        result = None
        if self.request.core:
            try:
                result = self._over_items(self.request.core, closure)
            except NeverReturns:
                raise CompileError("this function raises for every item") from None
        else:
            variables = {n: self._value(x, {}) for n, x in self.request.arguments.items()}
            with suppress(NeverReturns):
                value = self.calls.run(closure, self.request.flags, variables)
                self.e.location = closure.body.location(closure.body.last_return)
                if self.calls.parameters:
                    value = containers.with_changes(self.calls, value)
                result = self.results.returned(value)
        held = [array for array, _ in self.held.values()]
        assumptions = list(self.outside.assumptions.values())
        extents = frozenset(n for known in self.outside.constants for n in known.shape)
        errors, conditions = self.calls.errors, self.e.guards.conditions
        if self.e.assumes_types:
            can_repeat = self.request.as_numpy and not self.e.prints
            can_repeat = can_repeat and not any(x.written for x in self.storage)
            errors[OtherType.__name__] = OtherType if can_repeat else TypeError
        return Translation(self._program(), result, held, assumptions, errors, extents, conditions)

    def _value(self, given: object, items: Mapping[Argument, tuple[int, Terms]]) -> object:
        """`items` has the number of batch axes of each stack, and the terms that reach its item."""
        if isinstance(given, Listed):
            columns = self._value(given.columns, items)
            return containers.from_argument(self.calls, given._replace(columns=columns))
        if is_sequence(given):
            return regrouped(type(given), [self._value(item, items) for item in given])
        if not isinstance(given, Argument):
            return self.outside.admitted(given)
        index = self.arguments.index(given)
        if isinstance(given.type, ArrayType):
            array = self._array(index, *items.get(given, (0, ())))
            if given not in items:
                self.results.given[array] = index
            return array
        parts = self.inputs[index]
        if given.type is Element.bool:
            parts = (self.e.integer(ops.NE, parts[0], 0),)
        elif given.size:
            parts = (self.parameters.size(given.size),)
        elif is_integer(given.type):
            self.e.integers[parts[0]] = given.name
        return Scalar(given.type, *parts, weak=given.weak)

    def _array(self, index: int, skipped: int = 0, prefix: Terms = ()) -> Array:
        type, (pointer,), own = self.arguments[index].type, self.inputs[index], self.storage[index]
        assert isinstance(type, ArrayType)
        array = array_at(self.parameters, type, pointer, [own, *self.anywhere], skipped, prefix)
        own.owner = array.root
        return array

    def _hold(self, array: NumpyArray) -> Array:
        """A global array, as a hidden argument."""
        if id(array) not in self.held:
            if type(array).__mul__ is not np.ndarray.__mul__:
                raise BadType(f"a kernel cannot use {describe(array)}", advice="Use `np.asarray`.")
            strides = None if array.flags.c_contiguous else array.strides
            type_ = ArrayType(element_named(array.dtype), array.shape, strides)
            index, name = len(self.arguments), self.results.fresh(f"table{len(self.held)}")
            self.arguments.append(Argument(name, type_))
            self.inputs.append((Value(PTR),))
            self.storage.append(Storage(-1 - index, is_argument=True))
            self.calls.globals.add(self.storage[-1])
            self.held[id(array)] = array, self._array(index)
            if self.request.as_numpy:
                self.results.given[self.held[id(array)][1]] = index
        return self.held[id(array)][1]

    def _over_items(self, core: Core, closure: Closure) -> object:
        request, p, e = self.request, self.parameters, self.e
        outs = [*request.outs] or [None] * len(core.outputs)
        cored = zip(
            [*[*request.arguments.values()][: len(core.inputs)], *outs],
            core.inputs + core.outputs,
            strict=True,
        )
        stacks = {
            given: (given.type, batch_rank(given.name, len(given.type.shape), axes))
            for given, axes in cored
            if isinstance(given, Argument) and isinstance(given.type, ArrayType)
        }
        batch = _batch_shape(stacks, outs)
        p.function.ordered_sums = all(
            (known := e.guards.short(extent)) is not None and known <= SMALL_ITEM
            for type, rank in stacks.values()
            for extent in type.shape[rank:]
        )
        e.has_ordered_sums = p.function.ordered_sums
        counter = ArrayType(Element.u8, batch), len(batch)  # whose strides count items
        with p.over_batch(batch, [*stacks.values(), counter]) as (*reaches, numbering):
            items = {
                a: (rank, t) for (a, (_, rank)), t in zip(stacks.items(), reaches, strict=True)
            }
            variables = {name: self._value(x, items) for name, x in request.arguments.items()}
            sizes = gufunc.Sizes(e)
            sizes.inputs(core, variables)
            targets = [as_array(e, self._value(out, items)) if out else None for out in outs]

            def run(variables: Variables) -> object:
                value = self.calls.run(closure, request.flags, variables)
                e.location = closure.body.location(closure.body.last_return)
                return value

            results = gufunc.item_results(core, sizes, run, variables, targets)
            outputs: list[object] = []
            for out, target, item, axes in zip(outs, targets, results, core.outputs, strict=True):
                if not (out and target):
                    outputs.append(self.results.stacked(item, batch, numbering))
                    continue
                if not core.written:
                    sizes.match("`out`", target.shape, axes)
                    self.results.deliver(target, item)
                outputs.append(Output(self.arguments.index(out)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _program(self) -> Program:
        e, function = self.e, self.parameters.function
        arguments = [
            replace(argument, written=storage.written)
            for argument, storage in zip(self.arguments, self.storage, strict=True)
        ]
        if e.ledger.may_warn:
            self.results.add_flag(e.ledger.flag)
        signature = Signature(self.name, tuple(arguments), tuple(self.results.made))
        returned = returned_type(signature)
        values = []
        for pointer, scalar in self.results.scalars:
            parts = [e.convert(ops.ZEXT, p, I8) if p.type.bits == 1 else p for p in scalar.parts]
            for number, part in enumerate([] if returned else parts):
                e.store(pointer, part, number * part.type.size)
            values += parts if returned else []
        if not e.terminated:
            e.return_(*values)
        close_gaps(function.body)
        self.results.move_buffers(function.body)
        self.outside.fill_tables(function.body)
        pointers = [] if returned else self.results.pointers
        inputs = [value for group in self.inputs for value in group]
        function.body.params = (*inputs, *pointers, *self.names)
        subroutines = self.calls.chooser.subroutines
        others = subroutines.finish() if subroutines else []
        place_checks(e, function)
        function.bounds_checked, function.unbounded = True, set(e.integers)
        function.results = (returned,) if returned else ()
        function.noalias = {*pointers} - self.results.escaping | {
            group[0]
            for group, storage in zip(self.inputs, self.storage, strict=True)
            if group[0].type is PTR and not self.anywhere and not storage.escapes
        }
        module = (
            subroutines.linked(function, others) if subroutines else Module({self.name: function})
        )
        return Program(module, signature)


def _batch_shape(
    stacks: Mapping[Argument, tuple[ArrayType, int]], outs: Sequence[Argument | None]
) -> tuple[Size, ...]:
    shapes = {given: type.shape[:rank] for given, (type, rank) in stacks.items()}
    batch: list[Size] = [1] * max(map(len, shapes.values()), default=0)
    for given, shape in shapes.items():
        for axis, extent in enumerate(shape, len(batch) - len(shape)):
            if batch[axis] == 1:
                batch[axis] = extent
            elif extent not in (1, batch[axis]):
                raise BadValue(
                    f"the leading axes of `{given.name}` do not broadcast with the others'"
                )
    if any(out and shapes[out] != tuple(batch) for out in outs):
        raise BadValue("the leading axes of `out` are not those that the inputs broadcast to")
    return tuple(batch)
