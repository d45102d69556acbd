"""The custom syntax of the operations on tensors that no format describes, and of IREE's."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import builtin
from xdsl.parser import Parser

from fmatic.frontends.mlir.text.formats import Draft
from fmatic.frontends.mlir.text.region_syntax import ARRAYS, Types


def with_body(before: str, after: str, end: str) -> Callable[[Draft], Types]:
    """A region between two formats. The last type is the result's."""

    def read(d: Draft) -> Types:
        d.read(before)
        d.region(end=end)
        d.read(after)
        return d.types[-1:]

    return read


def scan(d: Draft) -> Types:
    d.read(f"attributes dimension ( i64:dimension ) inclusive ( any:inclusive ) {ARRAYS}")
    d.region()
    d.expect("->")
    return d.type_list()


def softmax(d: Draft) -> Types:
    d.read(f"attributes dimension ( i64:dimension ) {ARRAYS}")
    return d.result_types()


def pack(d: Draft) -> Types:
    d.read("% << padding_value ( % : T ) >> << outer_dims_perm = ints:outer_dims_perm >>")
    d.read("inner_dims_pos = ints:inner_dims_pos inner_tiles = mixed:static_inner_tiles")
    d.read("into % : T -> T")
    d.groups.insert(1, d.groups.pop())
    return d.types[-1:]


def materialise(d: Draft) -> Types:
    d.read("% in << restrict >> << writable >> % : F")
    return d.types


def util_global(d: Draft) -> Types:
    d.parser.parse_optional_visibility_keyword()
    d.read("<< mutable unit:is_mutable >>")
    d.properties["sym_name"] = d.parser.parse_symbol_name()
    d.read("attributes << : T >>" if not d.sees(":") else ": T")
    d.read("<< = any:initial_value >>")
    return ()


def _sized_type(d: Draft) -> None:
    """A type, and then perhaps its run-time extents, which say nothing new."""
    d.read("T << as T >>")
    if d.accept("{"):
        d.operands()
        d.expect("}")


def hal_transfer(d: Draft) -> Types:
    """`hal.tensor.import` and `hal.tensor.export`."""
    if d.accept("wait"):
        d.read("( % ) = >")
        d.groups.clear()
    d.read("%")
    d.parser.parse_optional_str_literal()
    d.expect(":")
    _sized_type(d)
    d.expect("->")
    _sized_type(d)
    return d.types[-1:]


def hal_barrier(d: Draft) -> Types:
    d.read("join ( %* : T* ) = > % : T")
    return d.types[:-1]


def hal_handle(d: Draft) -> Types:
    """An operation on fences or devices, whose operands do not matter."""
    d.operands()
    while d.parser.parse_optional_identifier():
        with d.parser.in_parens():
            if d.sees("["):
                d.parser.parse_comma_separated_list(Parser.Delimiter.SQUARE, d.operand)
            elif d.parser.parse_optional_str_literal() is None:
                d.read("% << : T >>")
    d.groups.clear()
    d.read(": T")
    return d.types[-1:]


def print_(d: Draft) -> Types:
    d.read("% : T" if d.sees("%") else "")
    if d.accept("str"):
        d.properties["stringLiteral"] = builtin.StringAttr(d.parser.parse_str_literal())
    if d.accept("punctuation"):
        d.properties["punctuation"] = d.enumeration("vector.punctuation")
    return ()
