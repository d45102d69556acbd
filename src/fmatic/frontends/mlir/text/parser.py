"""xDSL's parser, made to take linear time and to read all that MLIR prints."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    ComplexType,
    DenseIntOrFPElementsAttr,
    IndexType,
    IntegerType,
)
from xdsl.ir import Attribute, Operation, Region, SSAValue, TypeAttribute
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineExpr, AffineMap, AffineSet
from xdsl.parser import AffineParser, AttrParser, Parser, UnresolvedOperand
from xdsl.utils.lexer import Span
from xdsl.utils.mlir_lexer import MLIRToken

MAX_DENSE = 1 << 24

STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_PARENTHESIS = re.compile(rf"{STRING}|[()]")
_RESOURCES = re.compile(r"^\s*\{-#", re.MULTILINE)
_BLOB = re.compile(rf'//[^\n]*|([\w.$-]+|{STRING})\s*:\s*"0x([^"\n]*)"')
_BITS = re.compile(r'<\s*"0x([0-9A-Fa-f]*)"\s*>\s*:\s*(?=(?:tensor|vector)<[\dx]*i1>)')
_SHAPED = re.compile(r"(?:memref|tensor|vector)<[\w?]+(?:, strided<[][\w?,: ]+>)?>")


class _Scopes(dict[str, tuple[SSAValue, ...]]):
    """xDSL copies the names in scope at each region, which is quadratic. These are never copied."""

    def copy(self) -> _Scopes:
        return self


@dataclass
class _Bits(AttrParser._TensorLiteralElement):
    """A hexadecimal element of a dense attribute. It spells a float's bits, not its value."""

    def to_type(
        self, parser: AttrParser, type: AnyFloat | IntegerType | IndexType | ComplexType
    ) -> int | float | tuple[int, int] | tuple[float, float]:
        if not (isinstance(type, AnyFloat) and isinstance(self.value, int)):
            number: int | float | tuple[int, int] | tuple[float, float]
            number = super().to_type(parser, type)
            return number
        return float(*type.iter_unpack(self.value.to_bytes(type.compile_time_size, "little")))


class Expressions(AffineParser):
    """Keeps affine expressions as written, since xDSL's algebra refuses a product of symbols."""

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: MLIRToken) -> AffineExpr:
        if binop.text == "-":
            return AffineBinaryOpExpr(AffineBinaryOpKind.Add, lhs, -rhs)
        kind = next(kind for kind in AffineBinaryOpKind if kind.get_token() == binop.text)
        return AffineBinaryOpExpr(kind, lhs, rhs)


class SourceParser(Parser):
    """Reads one definition at a time, from any place in a file, and notes where operations lie."""

    def __init__(self, context: Context, text: str, path: str) -> None:
        super().__init__(context, text, path)
        self.starts: dict[Operation, int] = {}
        self._types: dict[str, TypeAttribute] = {}
        self.open: list[int] = []  # the start of each operation that is being read

    def seek(self, position: int) -> None:
        self.ssa_values = _Scopes()
        self.forward_ssa_references = {}
        self.open.clear()
        self._parser_state.dialect_stack[1:] = []
        self._resume_from(position)

    def parse_operation(self) -> Operation:
        self.open.append(self.pos)
        op = super().parse_operation()
        self.starts[op] = self.open.pop()
        return op

    def parse_optional_region(
        self, arguments: Sequence[Parser.Argument] | None = None
    ) -> Region | None:
        outside = len(self.ssa_values)
        region = super().parse_optional_region(arguments)
        while len(self.ssa_values) > outside:
            self.ssa_values.popitem()
        return region

    def resolve_later(self, operand: UnresolvedOperand) -> SSAValue:
        """A value that a later block defines. Its definition will give it its type."""
        known = self.forward_ssa_references.get(operand.operand_name, {}).get(operand.index)
        return known or self.resolve_operand(operand, IndexType())

    def resolve_operand(self, operand: UnresolvedOperand, type: Attribute) -> SSAValue:  # type: ignore[override]
        known = self.forward_ssa_references.get(operand.operand_name, {}).get(operand.index)
        return known or super().resolve_operand(operand, type)

    def _register_ssa_definition(
        self, name: str, values: Sequence[SSAValue], span: Span[str]
    ) -> None:
        for index, placeholder in self.forward_ssa_references.get(name, {}).items():
            if index < len(values):
                placeholder._type = values[index].type
        super()._register_ssa_definition(name, values, span)

    def parse_type(self) -> TypeAttribute:
        """Building a shaped type is slow, and a file repeats a few of them."""
        found = _SHAPED.match(self.lexer.input.content, self.pos)
        if found is None:
            return super().parse_type()
        if found[0] in self._types:
            self._resume_from(found.end())
        else:
            self._types[found[0]] = super().parse_type()
        return self._types[found[0]]

    def parse_optional_location(self) -> None:
        """Errors point into the file itself, so a location is passed over."""
        if self._current_token.text != "loc":
            return
        depth = 0
        for found in _PARENTHESIS.finditer(self.lexer.input.content, self.pos):
            depth += (found[0] == "(") - (found[0] == ")")
            if not depth:
                self._resume_from(found.end())
                return

    @cached_property
    def _blobs(self) -> dict[str, re.Match[str]]:
        text = self.lexer.input.content
        section = _RESOURCES.search(text)
        found = _BLOB.finditer(text, section.end()) if section else ()
        return {blob[1].strip('"'): blob for blob in found if blob[1]}

    def _parse_builtin_dense_resource_attr(self) -> Any:
        return self.parse_resource(None)

    def parse_resource(self, type: Any) -> Attribute:
        """As a dense attribute. A blob starts with four bytes that give its alignment."""
        start = self.pos
        with self.in_angle_brackets():
            name = self.parse_identifier_or_str_literal()
        if type is None:
            self.parse_punctuation(":")
            type = self._parse_dense_literal_type()
        if name not in self._blobs:
            self.raise_error(f"the file has no data for the resource `{name}`", start)
        blob = self._blobs[name]
        try:
            data = bytes.fromhex(blob[2])[4:]
        except ValueError:
            self.raise_error(
                f"the resource `{name}` is not pairs of hexadecimal digits", blob.start()
            )
        if len(data) != prod(type.get_shape()) * type.element_type.compile_time_size:
            self.raise_error(
                f"the resource `{name}` has {len(data):,} bytes, which is not a {type}", start
            )
        return DenseIntOrFPElementsAttr(type, BytesAttr(data))

    def parse_dense_int_or_fp_elements_attr(self, type: Any) -> Any:
        if found := _BITS.match(self.lexer.input.content, self.pos):
            self._resume_from(found.end())
            type, data = self._parse_dense_literal_type(), bytes.fromhex(found[1])
            if len(data) < (count := prod(type.get_shape())):  # up to MLIR 22, a bit for each
                data = np.unpackbits(np.frombuffer(data, "u1"), bitorder="little")[:count].tobytes()
            return DenseIntOrFPElementsAttr(type, BytesAttr(data))
        return super().parse_dense_int_or_fp_elements_attr(
            None if type is None else self._bounded(type)
        )

    def _parse_dense_literal_type(self) -> Any:
        return self._bounded(super()._parse_dense_literal_type())

    def _bounded(self, type: Any) -> Any:
        """xDSL writes a repeated value out, whatever room that takes."""
        if prod(type.get_shape()) > MAX_DENSE:
            place = self.open[-1] if self.open else self.pos
            self.raise_error(f"a constant may have at most {MAX_DENSE:,} elements", place)
        return type

    def _parse_tensor_literal_element(self) -> AttrParser._TensorLiteralElement:
        element = super()._parse_tensor_literal_element()
        if element.span.text.startswith("0x"):
            return _Bits(element.is_negative, element.value, element.span)
        return element

    def parse_affine_map(self) -> AffineMap:
        return Expressions(self._parser_state).parse_affine_map()

    def parse_affine_set(self) -> AffineSet:
        return Expressions(self._parser_state).parse_affine_set()
