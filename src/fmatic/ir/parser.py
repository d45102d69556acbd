"""Reads the text form, which docs/ir.md describes. What it returns has been verified."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fmatic.ir import ops
from fmatic.ir.core import (
    TRAITS,
    Access,
    Constant,
    Flags,
    Function,
    Loop,
    Module,
    Op,
    Passing,
    Region,
    Role,
    Site,
    Symbol,
    Table,
    Value,
    constant,
    constant_from_bytes,
    i64,
)
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.signature import Program, Signature
from fmatic.ir.signature_text import check_signature, implied_signature, read_signature
from fmatic.ir.tokens import Tokens
from fmatic.ir.types import BOOL, PTR, SCALARS, Type, vector
from fmatic.ir.verify import verify

LARGEST_TEXT = 1 << 24  # bytes of a file, characters of a string
DEEPEST_NESTING = 64
MOST_LANES = 256

_FLAGS = {str(flag.name).lower(): flag for flag in Flags}
_TRUTHS = {"true": True, "false": False}
_TYPES = SCALARS | {
    f"{name}x{lanes}": vector(element, lanes)
    for name, element in SCALARS.items()
    for lanes in range(2, MOST_LANES + 1)
    if element is not PTR
}
_ERRORS = {"Trap", "LinAlgError"} | {
    name
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, Exception)
}


def parse_module(text: str, file: str = "<ir>") -> Module:
    return _Parser(text, file).module


def parse_program(text: str, file: str = "<ir>", name: str | None = None) -> Program:
    """`name` picks the function. One that takes no pointer needs no `signature` line."""
    parser = _Parser(text, file)
    module, signatures = parser.module, parser.signatures
    if name is None:
        names = list(signatures) or [n for n, f in module.functions.items() if f.exported]
        if len(names) != 1:
            advice = f"Name one of: {', '.join(names)}." if names else ""
            raise CompileError(f"there are {len(names)} functions to run", Location(file), advice)
        name = names[0]
    if name not in module.functions:
        advice = f"It has: {', '.join(module.functions)}."
        raise CompileError(f"there is no function {name!r}", Location(file), advice)
    function = module.functions[name]
    function.exported = True
    return Program(module, signatures.get(name) or implied_signature(function, Location(file)))


def read_program(path: str | os.PathLike[str], name: str | None = None) -> Program:
    """The program in a `.fm` file."""
    file = os.fspath(path)
    with open(file, "rb") as stream:
        data = stream.read(LARGEST_TEXT + 1)
    _require_small(len(data), file)
    try:
        return parse_program(data.decode("utf-8-sig"), file, name)
    except UnicodeDecodeError as error:
        place = Location(file, error.object.count(b"\n", 0, error.start) + 1)
        raise CompileError("this is not UTF-8 text", place) from None


def _require_small(size: int, file: str) -> None:
    if size > LARGEST_TEXT:
        raise CompileError(f"IR text may be at most {LARGEST_TEXT >> 20} MiB", Location(file))


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        _require_small(len(text), file)
        self.tokens = tokens = Tokens(text, file)
        self.module = Module()
        self.signatures: dict[str, Signature] = {}
        self.places: dict[str, Location] = {}  # of the signatures
        self.names: dict[str, Value] = {}  # in scope, outermost first
        self.labels: dict[str, Op] = {}
        self.symbols: dict[str, Symbol] = {}
        items = {"function": self.function, "signature": self.signature, "table": self.table}
        while tokens.next.kind != "end":
            tokens.choice(items, "`function`, `signature` or `table`")()
            tokens.end_line()
        verify(self.module)
        for name, signature in self.signatures.items():
            check_signature(signature, self.module, self.places[name])

    def signature(self) -> None:
        place = self.tokens.location(self.tokens.last)
        signature = read_signature(self.tokens)
        if self.signatures.setdefault(signature.name, signature) is not signature:
            raise CompileError(f"@{signature.name} has two signatures", place)
        self.places[signature.name] = place

    def table(self) -> None:
        name = self.tokens.take("table", "a name such as `$0`")
        self.tokens.expect("=")
        try:
            self.define(name, Table(bytes.fromhex(self.tokens.string())))
        except ValueError:
            raise self.tokens.error("a table is written as pairs of hexadecimal digits") from None

    def function(self) -> None:
        tokens = self.tokens
        tokens.expect("@")
        function = Function(tokens.name(), Region())
        if function.name in self.module.functions:
            raise tokens.error(f"@{function.name} is defined twice")
        params = tokens.enclosed("()", lambda: self.parameter(function))
        if tokens.accept("->"):
            function.results = tuple(tokens.separated(self.type))
        if tokens.next.text == "[":
            known: _Readers = {**dict.fromkeys(("internal", *TRAITS)), "roles": _roles}
            words = dict(tokens.enclosed("[]", lambda: self.setting(known, [])))
            function.exported = "internal" not in words
            if "roles" in words:
                function.passing = Passing(words["roles"])
                if len(words["roles"]) != len(params):
                    raise tokens.error("each parameter needs one role")
            for trait in TRAITS:
                setattr(function, trait, trait in words)
        function.body = self.region(params, 0)
        self.module.add(function)

    def parameter(self, function: Function) -> tuple[str, Value]:
        name, value = self.definition()
        if self.tokens.accept("noalias"):
            if value.type is not PTR:
                raise self.tokens.error("only a pointer can be `noalias`")
            function.noalias.add(value)
        elif self.tokens.accept("unbounded"):
            function.unbounded.add(value)
        return name, value

    def definition(self) -> tuple[str, Value]:
        name = self.tokens.take("value", "a name such as `%x`")
        self.tokens.expect(":")
        return name, Value(self.type())

    def define(self, name: str, value: Value) -> None:
        if self.names.setdefault(name, value) is not value:
            raise self.tokens.error(f"{name} is defined twice")

    def type(self) -> Type:
        wanted = f"a type such as `f32` or `f64x4`, of at most {MOST_LANES} lanes"
        return self.tokens.choice(_TYPES, wanted)

    def region(self, params: list[tuple[str, Value]], depth: int) -> Region:
        tokens, region, outer = self.tokens, Region(), len(self.names)
        tokens.expect("{")
        if depth > DEEPEST_NESTING:
            raise tokens.error(f"regions may nest at most {DEEPEST_NESTING} deep")
        for name, value in params:
            self.define(name, value)
        region.params = tuple(value for _, value in params)
        if tokens.next.kind == "newline":
            tokens.end_line()
        while not tokens.accept("}"):
            region.ops.append(self.operation(depth))
            if tokens.next.text != "}":
                tokens.end_line()
        if not region.ops or region.ops[-1].code.effect is not Effect.TERMINATOR:
            end = ops.YIELD if depth else ops.RETURN
            region.ops.append(Op(end, location=tokens.location(tokens.last)))
        while len(self.names) > outer:
            self.names.popitem()
        return region

    def operation(self, depth: int) -> Op:
        tokens, results = self.tokens, []
        if tokens.next.kind == "value":
            results = tokens.separated(self.definition)
            tokens.expect("=")
        code = tokens.choice(ops.BY_NAME, "an operation")
        op = Op(code, (), (v.type for _, v in results), location=tokens.location(tokens.last))
        label = self.label(op)
        if tokens.next.kind not in ("newline", "mark") or tokens.next.text == "@":
            op.operands = tuple(tokens.separated(self.operand))
        self.notes(op)
        if code.effect is Effect.NESTED:
            params = tokens.enclosed("()", self.definition) if tokens.next.text == "(" else []
            op.regions = (self.region(params, depth + 1),)
            if code is ops.IF:
                op.regions += (self.region([], depth + 1) if tokens.accept("else") else _idle(op),)
            self.labels.pop(label, None)
        for (name, _), result in zip(results, op.results, strict=True):
            self.define(name, result)
        return op

    def label(self, op: Op) -> str:
        tokens = self.tokens
        if op.code is ops.JUMP:
            op.attr = tokens.choice(self.labels, "the label of an enclosing `loop` or `block`")
        elif op.code in (ops.LOOP, ops.BLOCK) and tokens.next.kind == "label":
            if self.labels.setdefault(tokens.advance(), op) is not op:
                raise tokens.error(f"{tokens.last.text} is defined twice")
            return tokens.last.text
        return ""

    def operand(self) -> Value:
        tokens = self.tokens
        if tokens.next.kind in ("value", "table"):
            if tokens.advance() not in self.names:
                raise tokens.error(f"{tokens.last.text} is not defined here")
            return self.names[tokens.last.text]
        if tokens.accept("@"):
            name = tokens.name()
            return self.symbols.setdefault(name, Symbol(name))
        if tokens.next.kind == "number":
            return i64(tokens.integer(unsigned_too=True))
        if tokens.next.text in _TRUTHS:
            return self.constant(BOOL)
        return self.constant(tokens.choice(_TYPES, "an operand"))

    def constant(self, type: Type) -> Constant:
        if self.tokens.next.text != "<":
            return constant_from_bytes(type, self.lane(type.element) * type.lanes)
        lanes = self.angled(lambda: self.lane(type.element))
        if len(lanes) != type.lanes:
            raise self.tokens.error(f"{type} has {type.lanes} lanes, and is given {len(lanes)}")
        return constant_from_bytes(type, b"".join(lanes))

    def angled(self, item: Callable[[], Any]) -> tuple[Any, ...]:
        self.tokens.expect("<")
        items = []
        while not self.tokens.accept(">"):
            items.append(item())
        return tuple(items)

    def lane(self, element: Type) -> bytes:
        tokens = self.tokens
        if element is BOOL:
            return bytes([tokens.choice(_TRUTHS, "`true` or `false`")])
        if element.is_float and not tokens.next.text.startswith("0x"):
            try:
                return constant(element, float(tokens.number())).data
            except ValueError:
                raise tokens.error("a float's bits are written without a sign") from None
        bits = tokens.integer(element.bits, unsigned_too=True)
        return (bits % (1 << element.bits)).to_bytes(element.size, "little")

    def notes(self, op: Op) -> None:
        """The flags and the attribute, which stand together in square brackets."""
        tokens = self.tokens
        notes = tokens.enclosed("[]", lambda: self.note(op.code)) if tokens.next.text == "[" else []
        settings = dict(notes)
        if len(settings) < len(notes):
            raise tokens.error("a flag or setting is given twice")
        for name in settings.keys() & _FLAGS:
            op.flags |= settings.pop(name)
        if op.code in ops.ACCESSES:
            op.attr = Access(**settings)
        elif op.code is ops.FOR:
            if settings.pop("running", False):
                settings |= {"recovered": True, "unblocked": True}
            op.attr = replace(Loop(), **settings)
        elif op.code is ops.CHECK or (op.code is ops.IF and settings):
            op.attr = replace(Site("Trap", "a check failed", op.location), **settings)
            if op.attr.error not in _ERRORS:
                raise tokens.error("a check's error is one of Python's own, LinAlgError or Trap")
        elif op.code is ops.CALL and settings:
            op.attr = Passing(**settings)
        elif settings:
            op.attr = settings[""]

    def note(self, code: Opcode) -> tuple[str, Any]:
        tokens = self.tokens
        if tokens.next.text in _FLAGS:
            return tokens.advance(), _FLAGS[tokens.last.text]
        if code in (ops.EXTRACT, ops.INSERT):
            return "", tokens.integer()
        if code is ops.SHUFFLE:
            return "", self.angled(tokens.integer)
        if code is ops.MATH:
            return "", tokens.name()
        return self.setting(_SETTINGS.get(code, {}), ["a flag"])

    def setting(self, known: _Readers, others: list[str]) -> tuple[str, Any]:
        tokens = self.tokens
        read = tokens.choice(known, " or ".join([*others, *(f"`{name}`" for name in known)]))
        name = tokens.last.text
        if read is None:
            return name, True
        tokens.expect("=")
        return name, read(self)


def _idle(op: Op) -> Region:
    region = Region()
    region.ops.append(Op(ops.YIELD, location=op.location))
    return region


def _integer(parser: _Parser) -> int:
    return parser.tokens.integer()


def _string(parser: _Parser) -> str:
    return parser.tokens.string()


def _roles(parser: _Parser) -> tuple[Role, ...]:
    words = parser.tokens.string().upper().split()
    try:
        return tuple(Role(sum({Role[name] for name in word.split("|")})) for word in words)
    except KeyError as error:
        raise parser.tokens.error(f"there is no role `{error.args[0].lower()}`") from None


# How each field of an attribute is read. One without a reader is true where it is named.
_Readers = dict[str, Callable[[_Parser], object] | None]
_ACCESS: _Readers = {"offset": _integer, "volatile": None, "streaming": None}
_SITE: _Readers = {"error": _string, "message": _string}
_SETTINGS: dict[Opcode, _Readers] = {
    **dict.fromkeys(ops.ACCESSES, _ACCESS),
    ops.CALL: {"roles": _roles, "returns_twice": None},
    ops.CHECK: _SITE,
    ops.IF: _SITE,
    ops.FOR: {
        "name": _string,
        "disjoint": None,
        "cold": None,
        "estimate": _integer,
        "recovered": None,
        "unblocked": None,
        "running": None,  # both of those, in older files
        "ways": _integer,
        "parallel": None,
    },
}
