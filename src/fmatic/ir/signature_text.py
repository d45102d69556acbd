"""Reads a `signature` line of the text form, and holds it against the function that it names."""

from __future__ import annotations

from collections.abc import Iterator

from fmatic.ir.core import Function, Module
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.signature import OPERATORS, Argument, ArrayType, Derived, Element, Signature, Size
from fmatic.ir.tokens import Tokens
from fmatic.ir.types import I64, PTR, Type
from fmatic.ir.verify import spelled, types_of

_DEEPEST_SIZE = 32
_MOST_AXES = 64
_ELEMENTS = {name: element for element in Element for name in (element.name, element.numpy_name)}
_OPERATORS = {operator: operator for operator in OPERATORS}


def read_signature(tokens: Tokens) -> Signature:
    tokens.expect("@")
    name = tokens.name()
    arguments = tokens.enclosed("()", lambda: _argument(tokens))
    results = tokens.enclosed("()", lambda: _argument(tokens)) if tokens.accept("->") else []
    return Signature(name, tuple(arguments), tuple(results))


def _argument(tokens: Tokens) -> Argument:
    name = tokens.name()
    tokens.expect(":")
    element = tokens.choice(_ELEMENTS, "an element type such as `f32`")
    if tokens.next.text != "[":
        return Argument(name, element, tokens.accept("written"))
    extents = tokens.enclosed("[]", lambda: None if tokens.accept("*") else _size(tokens, 0))
    shape = tuple(extent or 0 for extent in extents)
    if len(shape) > _MOST_AXES or any(isinstance(size, int) and size < 0 for size in shape):
        raise tokens.error(f"an array has at most {_MOST_AXES} extents, and none is negative")
    if None in extents:
        if set(extents) != {None}:
            raise tokens.error("where one extent is `*`, all of them are")
        return Argument(name, ArrayType(element, shape), computed=True)
    strides = _sizes(tokens) if tokens.accept("strides") else None
    if strides is not None and len(strides) != len(shape):
        raise tokens.error(f"`{name}` has {len(shape)} axes and {len(strides)} strides")
    bare = tokens.accept("bare")
    return Argument(name, ArrayType(element, shape, strides), tokens.accept("written"), bare=bare)


def _sizes(tokens: Tokens) -> tuple[Size, ...]:
    return tuple(tokens.enclosed("[]", lambda: _size(tokens, 0)))


def _size(tokens: Tokens, depth: int) -> Size:
    if not tokens.accept("("):
        return tokens.integer() if tokens.next.kind == "number" else tokens.name()
    if depth == _DEEPEST_SIZE:
        raise tokens.error(f"a size may nest at most {_DEEPEST_SIZE} deep")
    left = _size(tokens, depth + 1)
    operator = tokens.choice(_OPERATORS, f"one of {' '.join(_OPERATORS)}")
    size = Derived(operator, left, _size(tokens, depth + 1))
    tokens.expect(")")
    return size


def implied_signature(function: Function, place: Location) -> Signature:
    """The signature of a function of scalars."""
    types = (*types_of(function.params), *function.results)
    if len(function.results) > 1 or not all(_has_element(type) for type in types):
        advice = f"Describe its arrays, as in `signature @{function.name}(x: f32[n] written)`."
        raise CompileError(f"@{function.name} needs a `signature` line", place, advice)
    arguments = (Argument(f"x{i}", Element[p.type.name]) for i, p in enumerate(function.params))
    results = (Argument("result", Element[type.name]) for type in function.results)
    return Signature(function.name, tuple(arguments), tuple(results))


def _has_element(type: Type) -> bool:
    return type.name in _ELEMENTS and Element[type.name].part is type


def check_signature(signature: Signature, module: Module, place: Location) -> None:
    function = module.functions.get(signature.name)
    if function is None:
        raise CompileError(f"there is no function @{signature.name}", place)
    named = [argument.name for argument in signature.arguments + signature.results]
    if len(set(named)) < len(named):
        raise CompileError("two arguments or results have one name", place)
    if any(argument.computed for argument in signature.arguments):
        raise CompileError("only a result can have `*` for its extents", place)
    given = Signature(signature.name, signature.arguments).names
    for name in _size_names(signature):
        if name not in given:
            raise CompileError(f"no argument has `{name}` as an extent or a stride", place)
    expected, actual = _convention(signature), (types_of(function.params), function.results)
    if actual != expected:
        wanted, found = (" -> ".join(map(spelled, sides)) for sides in (expected, actual))
        raise CompileError(f"this describes {wanted}, and @{function.name} is {found}", place)


def _size_names(signature: Signature) -> Iterator[str]:
    for argument in signature.arguments + signature.results:
        if isinstance(argument.type, ArrayType):
            pending = [*argument.type.shape, *(argument.type.strides or ())]
            while pending:
                size = pending.pop()
                if isinstance(size, Derived):
                    pending += (size.left, size.right)
                elif isinstance(size, str):
                    yield size


def _convention(signature: Signature) -> tuple[tuple[Type, ...], tuple[Type, ...]]:
    """The types of the function's parameters and results."""
    params: list[Type] = []
    for argument in signature.arguments:
        type = argument.type
        params += [PTR] if isinstance(type, ArrayType) else [type.part] * type.parts
    sizes = [I64] * len(signature.names)
    match signature.results:
        case [Argument(type=Element(parts=1, part=part))]:
            return (*params, *sizes), (part,)
    return (*params, *[PTR] * len(signature.results), *sizes), ()
