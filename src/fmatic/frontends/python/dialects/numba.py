"""Numba's dialect. It converts operands to Numba's types, and leaves the rest to the front end."""

from __future__ import annotations

import cmath
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import neg
from types import FunctionType
from typing import TYPE_CHECKING

import numpy as np

from fmatic.analysis.reductions import reductions as reductions_in
from fmatic.frontends.python import callables
from fmatic.frontends.python import python_builtins as python
from fmatic.frontends.python.dialects import numba_types as types
from fmatic.frontends.python.dialects.declarations import Declarations, from_options
from fmatic.frontends.python.dialects.overloads import as_declared, chosen, is_single
from fmatic.frontends.python.dialects.plain import Dialect, Variables
from fmatic.frontends.python.numbers.functions import FUNCTIONS, numpy_name
from fmatic.frontends.python.numpy import composites, rules
from fmatic.frontends.python.numpy.creation import as_operand, astype, in_type
from fmatic.frontends.python.numpy.elementwise import into, scalar_ufunc, ufunc
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    Array,
    Counted,
    MaybeNone,
    Operand,
    Scalar,
    describe,
    is_number,
    is_sequence,
    regrouped,
)
from fmatic.frontends.python.values.maps import mapped
from fmatic.frontends.python.values.scalars import (
    KINDS,
    as_scalar,
    choose,
    convert,
    holds_every,
    is_integer,
    literal,
    register_type,
    truth,
)
from fmatic.ir.core import Flags, Region, Value
from fmatic.ir.errors import CompileError
from fmatic.ir.ops import FADD, FLE, FLT, FMUL, FOR, FSUB
from fmatic.ir.signature import Element
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.python.dialects import foreign
else:
    foreign = Late("fmatic.frontends.python.dialects.foreign")

_DIVISIONS = ("divide", "floor_divide", "remainder")
_OPERATORS = {
    *_DIVISIONS, *rules.COMPARISONS, *rules.MIRRORED, "add", "subtract", "multiply", "power",
    "left_shift", "right_shift", "bitwise_and", "bitwise_or", "bitwise_xor", "negative", "positive",
    "invert",
}  # fmt: skip
_BOXES = {
    "b": Element.bool,
    "i": Element.i64,
    "u": Element.u64,
    "f": Element.f64,
    "c": Element.c128,
}
_ROUNDINGS = {math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc"}


def _strong(e: Emitter, value: object) -> Operand:
    operand = as_operand(e, value)
    return Scalar(operand.element, *operand.parts) if isinstance(operand, Scalar) else operand


def _number(e: Emitter, value: object) -> Scalar:
    return as_scalar(_strong(e, python.number_in(e, value)))


def _cast(e: Emitter, value: object, to: Element) -> Scalar:
    """Nothing is tested: an integer wraps."""
    return convert(e, _number(e, value), to)


def _each(function: Callable[[object], object], value: object) -> object:
    if is_sequence(value):
        return regrouped(type(value), [_each(function, item) for item in value])
    if isinstance(value, MaybeNone):
        return MaybeNone(_each(function, value.value), value.is_given)
    return function(value) if is_single(value) else value


def _boxed(e: Emitter, value: object) -> Scalar:
    """As the Python number that Numba returns."""
    number = _number(e, value)
    is_held = is_integer(number.element) and holds_every(Element.i64, number.element)
    return convert(e, number, Element.i64 if is_held else _BOXES[KINDS[number.element]], weak=True)


def _of_scalars(e: Emitter, name: str, *numbers: Scalar, raises: bool = False) -> Scalar:
    element = types.of_scalars(name, tuple(x.element for x in numbers))
    if name in ("negative", "invert") and is_integer(numbers[0].element):  # these widen afterwards
        return convert(e, scalar_ufunc(e, name, *numbers), element)
    a, *others = (convert(e, x, element) for x in numbers)
    if raises and name in _DIVISIONS:
        e.require(truth(e, others[0]), "ZeroDivisionError", "division by zero")
    if name == "power" and element is Element.i64:
        return _integer_power(e, a, others[0])
    return scalar_ufunc(e, name, a, *others)


def _integer_power(e: Emitter, base: Scalar, exponent: Scalar) -> Scalar:
    """A negative power is rounded towards zero."""
    f = partial(scalar_ufunc, e)
    if e.intervals.of(exponent.value).low >= 0:
        return f("power", base, exponent)
    power = f("power", base, f("maximum", f("absolute", exponent), 0))
    vanishes = f("logical_and", f("less", exponent, 0), f("not_equal", f("absolute", base), 1))
    return choose(e, vanishes.value, literal(Element.i64, 0), power)


def _elementwise(e: Emitter, name: str, *operands: Operand) -> Operand:
    """A universal function, on its own."""
    found = types.of_ufunc(name, tuple(x.element for x in operands))
    if found is None:
        raise BadType(f"Numba has no `{name}` of {' and '.join(map(describe, operands))}")
    return ufunc(e, name, *(in_type(e, x, to) for x, to in zip(operands, found, strict=False)))


def _of_math(function: object, e: Emitter, *values: object) -> object:
    numbers = [_number(e, value) for value in values]
    element = types.inexact([x.element for x in numbers])
    if function is math.pow and is_integer(numbers[-1].element):
        element = Element.f64
    if getattr(function, "__module__", None) == "cmath":
        element = types.inexact([Element.c64, *(x.element for x in numbers)])
    name = numpy_name(getattr(function, "__name__", ""))
    if name not in rules.NAMES or len(numbers) != getattr(np, name, np.exp).nin:
        return FUNCTIONS[function](e, *numbers)
    return ufunc(e, name, *(convert(e, x, element) for x in numbers))


def _rounded(name: str, e: Emitter, value: object) -> Scalar:
    number = _number(e, value)
    if number.element.part.is_float:
        return convert(e, scalar_ufunc(e, name, number), Element.i64)
    return convert(e, number, types.of_scalars("positive", (number.element,)))


def _round(e: Emitter, number: object, ndigits: object = None) -> object:
    if ndigits is None:
        return _rounded("rint", e, number)
    return composites.around(e, _real(e, number), ndigits)


def _real(e: Emitter, value: object = 0.0) -> Scalar:
    number = _number(e, value)
    return convert(e, number, types.inexact([number.element]))


def _abs(e: Emitter, value: object) -> Operand:
    operand = _strong(e, value)
    is_bool = isinstance(operand, Scalar) and operand.element is Element.bool
    return in_type(e, operand, Element.i8) if is_bool else ufunc(e, "absolute", operand)


def _int(e: Emitter, value: object = 0) -> Scalar:
    number = _number(e, value)
    return number if is_integer(number.element) else convert(e, number, Element.i64)


def _complex(e: Emitter, *parts: object) -> Scalar:
    is_narrow = parts and all(_number(e, part).element is Element.f32 for part in parts)
    return convert(e, python.complex_(e, *parts), Element.c64 if is_narrow else Element.c128)


def _extreme(pick: callables.Function, e: Emitter, *values: object) -> object:
    items = values[0] if len(values) == 1 and is_sequence(values[0]) else values
    if not all(map(is_single, items)):
        return pick(e, *values)
    element = types.unified([as_scalar(item).element for item in items])
    return pick(e, [_cast(e, item, element) for item in items])


def _sum(e: Emitter, iterable: object, start: object = 0) -> object:
    return python.sum_(e, iterable, _strong(e, start))


def _where(e: Emitter, *values: object) -> object:
    return composites.where(e, *(_strong(e, value) for value in values))


def _converted(dtype: type, e: Emitter, value: object = 0) -> object:
    return astype(e, _strong(e, value), dtype)


def _range(e: Emitter, *bounds: object) -> Counted:
    """Floats are truncated."""
    is_float = [is_single(x) and as_scalar(x).element.part.is_float for x in bounds]
    pairs = zip(bounds, is_float, strict=True)
    return python.range_(e, *(_int(e, x) if converts else x for x, converts in pairs))


# Numba's own functions, and their namesakes in `fmatic.numba`.
_OWN: dict[str, callables.Function] = {
    "literal_unroll": lambda e, items: items,
    "pndindex": composites.ndindex,
}
# These compute in double precision, whatever their first argument is.
_WIDENING = {
    "linspace", "median", "nanmean", "nanmedian", "nanpercentile", "nanquantile", "nanstd",
    "nanvar", "percentile", "quantile", "std", "var",
}  # fmt: skip
_FUNCTIONS: dict[object, callables.Function] = {
    **{
        f: partial(_of_math, f)
        for f in FUNCTIONS
        if callables.origin(f)[0] in (math.__name__, cmath.__name__)
    },
    **{function: partial(_rounded, name) for function, name in _ROUNDINGS.items()},
    abs: _abs,
    complex: _complex,
    float: _real,
    int: _int,
    max: partial(_extreme, python.max_),
    min: partial(_extreme, python.min_),
    np.where: _where,
    range: _range,
    round: _round,
    sum: _sum,
}


def _refuse_overloaded(function: object, package: str) -> None:
    is_users = isinstance(function, FunctionType) and package not in ("fmatic", "numpy")
    if is_users and "numba.extending" in sys.modules and foreign.is_overloaded(function):
        raise CompileError(
            f"{describe(function)} has a Numba `overload`, which fmatic does not compile",
            advice="Use `isinstance` in a plain function.",
        )


class Numba(Dialect):
    def __init__(self, declarations: Declarations) -> None:
        self.declarations = declarations
        self._locals = {name: x.element for name, x in declarations.locals if x.rank is None}
        # Numba runs an expression of arrays as one loop of scalar arithmetic, and narrows only its
        # result. This has each unnamed array's elements as that loop would have them.
        self._unrounded: dict[Array, Array] = {}
        self._parallel: set[Value] = set()  # the indices of parallel loops

    def for_helpers(self) -> Dialect:
        return Numba(from_options({}, (), {})[0])

    def entered(self, own: Flags, caller: Dialect, callers: Flags) -> tuple[Dialect, Flags]:
        if not isinstance(caller, Numba):
            return self, own
        declarations = self.declarations
        if "error_model" in declarations.inherited:
            raises = caller.declarations.raises_for_zero and not declarations.is_parallel
            declarations = replace(declarations, raises_for_zero=raises)
        return Numba(declarations), callers if "fastmath" in declarations.inherited else own

    def call(
        self, e: Emitter, variables: Variables, run: Callable[[], object], caller: Dialect
    ) -> object:
        given = list(variables.values())
        overload = chosen(self.declarations, given)
        for (name, value), wanted in zip(variables.items(), overload.parameters, strict=False):
            variables[name] = as_declared(e, value, wanted)
        inputs = self.declarations.inputs
        outputs = [*zip(given, variables.values(), strict=True)][inputs:] if inputs else []
        for name, value in variables.items():
            variables[name] = self.assigned(e, name, value)
        outer, start = (e.unifies, e.ledger.warns), len(e.region.ops)
        e.unifies, e.ledger.warns = True, frozenset()
        try:
            result = as_declared(e, run(), overload.result)
        finally:
            e.unifies, e.ledger.warns = outer
        if self._parallel:
            (body := Region()).ops = e.region.ops[start:]
            self._mark_parallel(body)
        for out, converted in outputs:
            if converted is not out:
                into(e, out, as_operand(e, converted))
        if self.declarations.is_ufunc or isinstance(caller, Numba):
            return result
        return _each(partial(_boxed, e), result)

    def folds(self, function: object, values: Sequence[object]) -> bool:
        if isinstance(function, type) and issubclass(function, np.generic):
            return True
        numbers = [x for x in values if is_number(x)]
        if function in (min, max, round) and (function is round or len({*map(type, numbers)}) > 1):
            return False
        is_small = function is neg or all(abs(x) < 1 << 31 for x in numbers if isinstance(x, int))
        return is_small and not any(isinstance(x, np.generic) for x in numbers)

    def operator(self, e: Emitter, name: str, *values: object) -> object:
        operands = [_strong(e, value) for value in values]
        numbers = [x for x in operands if isinstance(x, Scalar)]
        if len(numbers) == len(operands):
            return _of_scalars(e, name, *numbers, raises=self.declarations.raises_for_zero)
        return self._of_arrays(e, name, operands)

    def _of_arrays(self, e: Emitter, name: str, operands: Sequence[Operand]) -> Operand:
        found = types.of_ufunc(name, tuple(x.element for x in operands))
        if found is None:
            return _elementwise(e, name, *operands)  # which refuses it
        wide = [self._unrounded.pop(x, x) if isinstance(x, Array) else x for x in operands]

        def compute(*numbers: Scalar) -> Scalar:
            step = _of_scalars if name in _OPERATORS else _elementwise
            return as_scalar(step(e, name, *numbers))

        with e.at(Region()):
            parts = [[Value(register_type(x.element))] * x.element.parts for x in wide]
            model = compute(*(Scalar(x.element, *own) for x, own in zip(wide, parts, strict=True)))
        cost = recipes.COSTLY if name in rules.COSTLY else 1
        unrounded = mapped(e, model.element, compute, wide, cost)
        result = in_type(e, unrounded, found[-1])
        if isinstance(result, Array) and isinstance(unrounded, Array) and result is not unrounded:
            self._unrounded[result] = unrounded
        return result

    def _universal(
        self, function: np.ufunc, e: Emitter, *values: object, out: object = None
    ) -> object:
        name, count = function.__name__, function.nin
        if len(values) not in (count, count + 1):
            raise BadType(f"`{name}` takes {count} arguments, not {len(values)}")
        operands = [_strong(e, value) for value in values[:count]]
        out = values[count] if values[count:] else out
        if isinstance(out, Array):
            return into(e, out, in_type(e, _elementwise(e, name, *operands), out.element))
        if name in _OPERATORS or not any(isinstance(x, Array) for x in operands):
            return _elementwise(e, name, *operands)
        return self._of_arrays(e, name, operands)

    def lookup(self, function: object) -> callables.Function | None:
        package, name = callables.origin(function)
        if package in ("numba", "fmatic") and name in (*_OWN, "prange"):
            return _OWN.get(name, self._prange)
        found = super().lookup(function)
        if found is None:
            _refuse_overloaded(function, package)
            return None
        if isinstance(function, type) and issubclass(function, np.generic):
            return partial(_converted, function)
        if isinstance(function, np.ufunc) and hasattr(np, function.__name__):
            return partial(self._universal, function)
        if function is pow:
            return lambda e, base, exp: self.operator(e, "power", base, exp)
        if function is divmod:
            return lambda e, a, b: tuple(self.operator(e, name, a, b) for name in _DIVISIONS[1:])
        return _FUNCTIONS.get(function, found)

    def passed(self, e: Emitter, name: str, args: Sequence[object]) -> Sequence[object]:
        if name not in _WIDENING or not args or not isinstance(args[0], (Array, Scalar)):
            return args
        return [in_type(e, args[0], types.unified([args[0].element, Element.f64])), *args[1:]]

    def _prange(self, e: Emitter, *bounds: object) -> Counted:
        items = _range(e, *bounds)

        def item(index: Value) -> object:
            self._parallel.add(index)
            return items.item(index)

        return Counted(items.count, item) if self.declarations.is_parallel else items

    def _mark_parallel(self, body: Region) -> None:
        """Numba gives each thread a part of what a parallel loop sums, multiplies or compares."""
        for loop in (op for op in body.walk() if op.code is FOR):
            if loop.regions[0].params[0] in self._parallel:
                loop.attr = replace(loop.attr, parallel=True)
                for found in filter(None, reductions_in(loop)):
                    for op in (op for op in found.chain if op.code in (FADD, FSUB, FMUL)):
                        op.flags |= Flags.REASSOC
                carried = set(loop.regions[0].params[1:])
                for op in loop.regions[0].walk():
                    if op.code in (FLT, FLE) and not carried.isdisjoint(op.operands):
                        op.flags |= Flags.NSZ  # an extreme may be either of two zeros

    def assigned(self, e: Emitter, name: str, value: object) -> object:
        if isinstance(value, Array):
            self._unrounded.pop(value, None)
        element = self._locals.get(name)
        return _cast(e, value, element) if element and is_single(value) else value

    def stored(self, e: Emitter, value: object, to: Element) -> object:
        return _strong(e, value) if is_single(value) else value

    def in_place(self, e: Emitter, value: object, to: Element) -> object:
        result = as_operand(e, value)
        return in_type(e, result, to) if is_integer(to) and is_integer(result.element) else result
