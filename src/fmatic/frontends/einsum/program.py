"""An einsum over arrays in memory, as a whole program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from fmatic.frontends.einsum.axes import in_memory_order
from fmatic.frontends.einsum.nests import UNKNOWN_EXTENT, Tensor, contract
from fmatic.frontends.einsum.path import has_fixed_order
from fmatic.frontends.einsum.subscripts import Subscripts, label_extents, parse
from fmatic.frontends.typenames import parse_type
from fmatic.ir import ops
from fmatic.ir.core import Module, Table, Value
from fmatic.ir.dtypes import dtype_of
from fmatic.ir.errors import CompileError
from fmatic.ir.known import Known
from fmatic.ir.parameters import Parameters
from fmatic.ir.signature import Argument, ArrayType, Element, Program, Signature, Size, evaluate
from fmatic.ir.types import F32, F64, Type

# What a mixture of elements is promoted to, by the size of a part and the number of parts.
_MIXED = {(4, 1): Element.f32, (8, 1): Element.f64, (4, 2): Element.c64, (8, 2): Element.c128}
_ELEMENTS = {element.numpy_name: element for element in Element}


def einsum_program(
    subscripts: str | Subscripts,
    *operands: str | ArrayType | Element | Argument | Known,
    result: ArrayType | Element | None = None,
    in_place: bool = False,
    estimates: Mapping[str, int] | None = None,
    name: str = "einsum",
    short: Callable[[Size], int | None] | None = None,
) -> Program:
    """The result is in C order unless its type is given, and is an argument if `in_place`.

    `estimates` has typical values of the run-time extents. A known operand is no argument.
    `contract` says what `short` is for.
    """
    given = [x if isinstance(x, Known) else _argument(x, n) for n, x in enumerate(operands)]
    given = _with_floats(given)
    arguments = tuple(x for x in given if isinstance(x, Argument))
    types = list(map(_type, given))
    if isinstance(subscripts, str):
        subscripts = parse(subscripts, [len(type.shape) for type in types])
    extents = label_extents(subscripts, [type.shape for type in types])
    element = promoted([type.element for type in types])
    shape = tuple(extents[label] for label in subscripts.output)
    result = result or (ArrayType(element, shape) if shape else element)
    out = (Argument("out", result, written=in_place),)
    signature = Signature(name, arguments + out) if in_place else Signature(name, arguments, out)

    parameters = Parameters(
        signature, dict.fromkeys(signature.names, UNKNOWN_EXTENT) | {**(estimates or {})}
    )
    typical = partial(evaluate, values=parameters.estimates)
    items = {x: size for x, size in extents.items() if x not in subscripts.batch}
    found = {x: short(size) for x, size in items.items()} if short else {}
    actual = {x: size for x, size in found.items() if size is not None}
    sizes = {label: typical(size) for label, size in extents.items()} | actual
    small_items = has_fixed_order(subscripts, sizes, bool(short))
    parameters.function.ordered_sums = small_items
    types.append(as_array(result))
    sparse = {n for n, x in enumerate(given) if isinstance(x, Known) and x.has_gaps}
    arrange = partial(in_memory_order, extents=extents, typical=typical, small_items=small_items)
    _build(parameters, given, *_arranged(arrange, subscripts, types, sparse), small_items, short)
    return Program(Module({name: parameters.function}), signature)


def promoted(elements: Sequence[Element]) -> Element:
    """The element type of the result. float16 with bfloat16 gives float32."""
    for element in elements:
        if not element.part.is_float:
            raise CompileError(
                f"an einsum is compiled for floats and complex numbers, not {element.numpy_name}",
                advice="Convert the operand, or call fmatic.einsum, which hands these to NumPy.",
            )
    if len(set(elements)) == 1:
        return elements[0]
    return _MIXED[max(4, *(e.part.size for e in elements)), max(e.parts for e in elements)]


def as_array(type: ArrayType | Element) -> ArrayType:
    return ArrayType(type, ()) if isinstance(type, Element) else type


def _type(operand: Argument | Known) -> ArrayType:
    if isinstance(operand, Known):
        return ArrayType(_ELEMENTS[operand.values.dtype.name], operand.shape)
    return as_array(operand.type)


def _with_floats(operands: list[Argument | Known]) -> list[Argument | Known]:
    """Constants of integers are converted as NumPy would, where they meet floats."""
    elements = [_type(operand).element for operand in operands]
    if len({element.part.is_float for element in elements}) < 2:
        return operands
    dtype = np.result_type(*map(dtype_of, elements))
    return [
        x.astype(dtype) if isinstance(x, Known) and not element.part.is_float else x
        for x, element in zip(operands, elements, strict=True)
    ]


def _argument(operand: str | ArrayType | Element | Argument, position: int) -> Argument:
    if isinstance(operand, Argument):
        return operand
    return Argument(f"x{position}", parse_type(operand) if isinstance(operand, str) else operand)


def _arranged(
    arrange: Callable[..., tuple[Subscripts, list[ArrayType]]],
    subscripts: Subscripts,
    types: Sequence[ArrayType],
    sparse: set[int],
) -> tuple[Subscripts, list[ArrayType]]:
    """The operands at the positions in `sparse` have no strides, and keep their axes."""
    terms = [term for n, term in enumerate(subscripts.inputs) if n not in sparse]
    found, found_types = arrange(
        subscripts._replace(inputs=tuple(terms)),
        [type for n, type in enumerate(types) if n not in sparse],
        apart={label for n in sparse for label in subscripts.inputs[n]},
    )
    terms = list(found.inputs)
    for n in sorted(sparse):
        terms.insert(n, subscripts.inputs[n])
        found_types.insert(n, types[n])
    return found._replace(inputs=tuple(terms)), found_types


def _build(
    parameters: Parameters,
    given: Sequence[Argument | Known],
    subscripts: Subscripts,
    types: Sequence[ArrayType],
    small_items: bool,
    short: Callable[[Size], int | None] | None,
) -> None:
    builder, function = parameters.builder, parameters.function
    part = F64 if any(type.element.part is F64 for type in types) else F32
    places: list[Sequence[Value] | Known] = [*parameters.arguments]
    places += [(pointer,) for pointer in parameters.results] + [()] * len(function.results)
    for position, operand in enumerate(given):
        if isinstance(operand, Known):
            places.insert(position, operand)
    *operands, result = (
        _Array(parameters, values, type, part) for values, type in zip(places, types, strict=True)
    )
    tensors = [Tensor(x.shape, x.element, x.load, x.sparse) for x in operands]
    extents = [extent for type in types for extent in type.shape]
    sizes = {parameters.size(size): size for size in extents}
    estimates = {value: evaluate(size, parameters.estimates) for value, size in sizes.items()}
    contract(
        builder,
        subscripts,
        tensors,
        result.store,
        part,
        estimates,
        fixed_order=small_items,
        short=short and (lambda extent: short(sizes[extent])),
    )
    builder.return_(*(builder.load(type, result.pointer) for type in function.results))


class _Array:
    """An argument or result, converted to and from the type that the sums are taken in.

    A scalar gets a buffer, so that it is read and written like any array.
    """

    def __init__(
        self, parameters: Parameters, values: Sequence[Value] | Known, type: ArrayType, part: Type
    ) -> None:
        self.builder = parameters.builder
        self.element = type.element
        self.part = part
        self.shape = tuple(map(parameters.size, type.shape))
        within = [type.element.part.size] * (type.element.parts - 1)
        self.strides = tuple(map(parameters.size, (*type.byte_strides, *within)))
        self.known = values if isinstance(values, Known) else None
        self.sparse = self.known if self.known and self.known.has_gaps else None
        if isinstance(values, Known):
            return
        if values and not values[0].type.is_float:
            self.pointer = values[0]
            parameters.function.noalias.add(self.pointer)
        else:
            self.pointer = self.builder.buffer(type.element.size)
            for position, value in enumerate(values):
                self.builder.store(self.pointer, value, position * value.type.size)

    @cached_property
    def pointer(self) -> Value:
        """A constant's table is laid out here, and only if something reads it."""
        assert self.known is not None
        return Table(self.known.dense().tobytes())

    def load(self, index: Sequence[Value]) -> Value:
        stored = self.builder.load(self.element.part, self._address(index))
        return self.builder.convert(ops.FCONVERT, stored, self.part)

    def store(self, index: Sequence[Value], value: Value) -> None:
        rounded = self.builder.convert(ops.FCONVERT, value, self.element.part)
        self.builder.store(self._address(index), rounded)

    def _address(self, index: Sequence[Value]) -> Value:
        return self.builder.element(self.pointer, zip(index, self.strides, strict=True))
