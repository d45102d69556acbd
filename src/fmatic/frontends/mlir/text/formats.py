"""Reads an operation's custom syntax into the operands and properties of its generic form.

A format is a row of words, after MLIR's own `assemblyFormat`:

    %  an operand         %*  a list of them      T  a type      T*  a list      F  a function type
    kind:name             a property, which `_PROPERTIES` says how to read
    << ... >>             what may be left out; its first word tells
    :                     a colon, and before it any flags and attributes

Any other word stands for itself. Each `%`, `%*` and list of mixed sizes is one group of operands.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import ClassVar, NamedTuple, Self

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.traits import IsTerminator

from fmatic.frontends.mlir.text.parser import SourceParser

DYNAMIC = -(2**63)  # in a list of static sizes, stands for the next operand
_COMMA_OPERAND = re.compile(r",\s*%")
_FLAGS = {"fastmath": "fastmath", "overflow": "overflowFlags"}


class Draft:
    """An operation that is being read."""

    def __init__(self, parser: Parser) -> None:
        self.parser = parser
        self.groups: list[list[SSAValue]] = []
        self.types: list[Attribute] = []
        self.properties: dict[str, Attribute] = {}
        self.regions: list[Region] = []
        self.successors: list[Block] = []

    def accept(self, word: str) -> bool:
        return self.parser.parse_optional_characters(word) is not None

    def expect(self, word: str) -> None:
        self.parser.parse_characters(word)

    def sees(self, word: str) -> bool:
        return self.parser._current_token.text.startswith(word)

    def resolve(self, name: UnresolvedOperand) -> SSAValue:
        parser = self.parser
        values = parser.ssa_values.get(name.operand_name, ())
        if name.index < len(values):
            return values[name.index]
        if values or not isinstance(parser, SourceParser):
            parser.raise_error(f"`{name.span.text}` has no such value", name.span)
        return parser.resolve_later(name)

    def operand(self) -> SSAValue:
        return self.resolve(self.parser.parse_unresolved_operand())

    def operands(self) -> list[SSAValue]:
        found = [self.operand()] if self.sees("%") else []
        while found and _COMMA_OPERAND.match(self.parser.lexer.input.content, self.parser.pos):
            self.expect(",")
            found.append(self.operand())
        return found

    def type_list(self) -> list[Attribute]:
        return self.parser.parse_list(Parser.Delimiter.NONE, self.parser.parse_type)

    def result_types(self) -> list[Attribute]:
        """What follows an optional arrow, without any attributes."""

        def result() -> Attribute:
            type = self.parser.parse_type()
            self.parser.parse_optional_attr_dict()
            return type

        if not self.accept("->"):
            return []
        if self.sees("("):
            return self.parser.parse_comma_separated_list(Parser.Delimiter.PAREN, result)
        return [self.parser.parse_type()]

    def attributes(self) -> None:
        if self.accept("exact"):
            self.properties["isExact"] = builtin.UnitAttr()
        for keyword, name in _FLAGS.items():
            if self.accept(keyword):
                self.properties[name] = self.enumeration(f"arith.{keyword}")
        self.properties |= self.parser.parse_optional_attr_dict()

    def enumeration(self, name: str) -> Attribute:
        if self.sees("#"):
            return self.parser.parse_attribute()
        words = self.parser.parse_comma_separated_list(
            Parser.Delimiter.ANGLE, self.parser.parse_identifier
        )
        return spelt(f"#{name}<{','.join(words)}>")

    def index_predicate(self) -> Attribute:
        return spelt(f"#index<cmp_predicate {self.parser.parse_identifier()}>")

    def mixed(self, delimiter: Parser.Delimiter = Parser.Delimiter.SQUARE) -> Attribute:
        """A list of integers and operands."""
        group: list[SSAValue] = []

        def size() -> int:
            if not self.sees("%"):
                return self.parser.parse_integer()
            group.append(self.operand())
            return DYNAMIC

        self.groups.append(group)
        return integers(self.parser.parse_comma_separated_list(delimiter, size))

    def integer_list(self) -> Attribute:
        parser = self.parser
        return integers(
            parser.parse_comma_separated_list(Parser.Delimiter.SQUARE, parser.parse_integer)
        )

    def choice(self, names: Sequence[str], bits: int = 64) -> Attribute:
        start = self.parser.pos
        word = self.parser.parse_identifier_or_str_literal()
        if word not in names:
            self.parser.raise_error(f"expected one of {', '.join(names)}", start)
        return builtin.IntegerAttr(names.index(word), bits)

    def region(self, arguments: Sequence[Parser.Argument] | None = None, end: str = "") -> None:
        """`end` names the terminator that the syntax may leave out."""
        region = self.parser.parse_region(arguments)
        if end and not region.blocks:
            region.add_block(Block())
        last = region.blocks[-1].last_op if end else None
        if end and (last is None or last.name not in TERMINATORS):
            region.blocks[-1].add_op(self.parser.ctx.get_op(end).create())
        self.regions.append(region)

    def read(self, format: str) -> None:
        present = True
        words = iter(format.split())
        for word in words:
            if word == "<<":
                present = self.accept(next(words))
            elif word == ">>":
                present = True
            elif present:
                self._word(word)
            elif word in ("%", "%*"):
                self.groups.append([])

    def _word(self, word: str) -> None:
        kind, _, name = word.partition(":")
        if word in _WORDS:
            _WORDS[word](self)
        elif name:
            self.properties[name] = _PROPERTIES[kind](self)
        else:
            if word == ":":
                self.attributes()
            self.expect(word)


INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
TERMINATORS = frozenset((
    "func.return", "scf.yield", "scf.reduce", "scf.reduce.return", "scf.condition",
    "scf.forall.in_parallel", "affine.yield", "linalg.yield", "vector.yield",
    "memref.alloca_scope.return", "cf.br", "cf.cond_br", "cf.switch", "tensor.yield",
    "util.return", "tm_tensor.yield", "iree_linalg_ext.yield",
))  # fmt: skip

_WORDS: dict[str, Callable[[Draft], None]] = {
    "%": lambda d: d.groups.append([d.operand()]),
    "%*": lambda d: d.groups.append(d.operands()),
    "T": lambda d: d.types.append(d.parser.parse_type()),
    "T*": lambda d: d.types.extend(d.type_list()),
    "F": lambda d: d.types.extend(d.parser.parse_function_type().outputs),
    "attributes": Draft.attributes,
}
_PROPERTIES: dict[str, Callable[[Draft], Attribute]] = {
    "any": lambda d: d.parser.parse_attribute(),
    "unit": lambda d: builtin.UnitAttr(),
    "i32": lambda d: builtin.IntegerAttr(d.parser.parse_integer(), 32),
    "i64": lambda d: builtin.IntegerAttr(d.parser.parse_integer(), 64),
    "index": lambda d: builtin.IntegerAttr(d.parser.parse_integer(), builtin.IndexType()),
    "index_cmp": Draft.index_predicate,
    "writes": lambda d: d.choice(("read", "write"), 1),
    "cache": lambda d: d.choice(("instr", "data"), 1),
    "map": lambda d: builtin.AffineMapAttr(d.parser.parse_affine_map()),
    "ints": Draft.integer_list,
    "mixed": Draft.mixed,
    "kind": lambda d: d.enumeration("vector.kind"),
    "cmpi": lambda d: d.choice(INTEGER_PREDICATES),
    "cmpf": lambda d: d.choice(FLOAT_PREDICATES),
}


def integers(values: Sequence[int], type: builtin.IntegerType = builtin.i64) -> Attribute:
    return builtin.DenseArrayBase.from_list(type, values)


@cache
def spelt(text: str) -> Attribute:
    """An attribute of any dialect, from its text."""
    return Parser(Context(allow_unregistered=True), text).parse_attribute()


class Syntax(NamedTuple):
    """A format, and the result types given the types that it spells; or else a function."""

    format: str | Callable[[Draft], Sequence[Attribute]]
    results: Callable[[Sequence[Attribute]], Sequence[Attribute]] = lambda types: types[-1:]
    segments: bool = False  # the generic form lists the size of each group of operands

    def read(self, draft: Draft) -> Sequence[Attribute]:
        if not isinstance(self.format, str):
            return self.format(draft)
        start = draft.parser.pos
        draft.read(self.format)
        try:
            results = self.results(draft.types)
        except (AttributeError, IndexError):
            draft.parser.raise_error("these types do not suit the operation", start)
        if not draft.parser.forward_ssa_references:
            present = [*(value.type for group in draft.groups for value in group), *results]
            for type in draft.types:
                if type not in present:
                    draft.parser.raise_error(f"no operand has the type {type}", start)
        return results


class Defined(Operation):
    """An operation that a `Syntax` defines. It prints in generic form."""

    syntax: ClassVar[Syntax]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        draft = Draft(parser)
        results = cls.syntax.read(draft)
        draft.attributes()
        if cls.syntax.segments:
            sizes = [len(group) for group in draft.groups]
            draft.properties["operandSegmentSizes"] = integers(sizes, builtin.i32)
        # The name of an attribute that any operation may carry begins with its dialect's.
        extra = {key: draft.properties.pop(key) for key in list(draft.properties) if "." in key}
        return cls.create(
            operands=[value for group in draft.groups for value in group],
            result_types=results,
            properties=draft.properties,
            attributes=extra,
            successors=draft.successors,
            regions=draft.regions,
        )


def operation_class(name: str, syntax: Syntax) -> type[Operation]:
    traits = traits_def(IsTerminator()) if name in TERMINATORS else traits_def()
    return type(name, (Defined,), {"name": name, "syntax": syntax, "traits": traits})
