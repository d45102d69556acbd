"""A file's definitions. Each is parsed only when it is needed, so that it fails alone."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from xdsl.context import Context
from xdsl.ir import Operation
from xdsl.utils.exceptions import ParseError
from xdsl.utils.mlir_lexer import MLIRLexer

from fmatic.frontends.mlir.text.formats import operation_class
from fmatic.frontends.mlir.text.parser import STRING, SourceParser
from fmatic.frontends.mlir.text.syntax import syntax_of
from fmatic.ir.errors import CompileError, Location

MAX_NESTING = 64  # of brackets
MAX_OPERATIONS = 1_000_000
_SHOWN = 200  # characters of a line, in an error

_USUAL_DEFINERS = {"func": "func.func", "global": "memref.global"}
_BY_IREE = "`iree-compile --compile-to=input`"
# The commands that turn each dialect into those that are read here.
LOWERINGS = {
    "stablehlo": (_BY_IREE,),
    "chlo": (_BY_IREE,),
    "torch": (
        _BY_IREE,
        "`torch-mlir-opt --torchdynamo-export-to-torch-backend-pipeline"
        " --torch-backend-to-linalg-on-tensors-backend-pipeline`",
    ),
}

_DEFINER = r"\w+\.func|(?:memref|util)\.global"
_LANDMARK = re.compile(
    rf"""//[^\n]*
    | (?P<definition> "(?:{_DEFINER})" (?=\s*\() | (?<![\w.$@%\#!^]) (?:{_DEFINER}) (?=\s) )
    | {STRING}
    | (?P<alias> [\#!][\w.$]+ ) \s*=\s* (?!\s|loc\b)
    | (?P<operation> %[\w.$-]+ (?::\d+)? \s*= )
    | (?P<open> [(\[{{] ) | (?P<close> [)\]}}] )""",
    re.VERBOSE,
)
_CUSTOM_NAME = re.compile(rf"[^@{{]{{0,{_SHOWN}}}(?=@)")
_GENERIC_NAME = re.compile(rf'"?\bsym_name"?\s*=\s*(?={STRING})')
_PRIVATE = re.compile(r',\s*"?sym_visibility"?\s*=\s*"private"')
_OPERATION_NAME = re.compile(r'(?:%[^=]*=\s*)?"?([\w.$]+)')


class UnknownOperation(ParseError):
    pass


# xDSL's own pattern takes exponential time over a string that does not end. This one matches the
# same strings, and never goes back.
MLIRLexer._unescaped_characters_regex = re.compile(
    r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"'
)


class _Parser(SourceParser):
    def _get_op_by_name(self, name: str) -> type[Operation]:
        stack = self._parser_state.dialect_stack
        for known in (name, f"func.{name}", f"builtin.{name}", f"{stack[-1]}.{name}"):
            if found := self.ctx._get_known_op(known):
                return found
        raise UnknownOperation(self._current_token.span, name)


def context_of(names: Iterable[str]) -> Context:
    """Knows these operations and no other. Other dialects' types and attributes stay as text."""
    context = Context(allow_unregistered=True)
    for name in names:
        context.load_op(operation_class(name, syntax_of(name)))
    return context


class Source:
    def __init__(self, text: str, path: str, context: Context) -> None:
        self.text = text
        self.path = path
        self._lines = [0, *(found.end() for found in re.finditer("\n", text))]
        self._starts: dict[str, list[int]] = {}
        self._parsed: dict[str, Operation] = {}
        self._faults: dict[str, CompileError] = {}  # of the aliases that could not be read
        self.functions: dict[str, bool] = {}  # whether each is public
        landmarks = self._landmarks()
        with self._errors(0):
            self._parser = _Parser(context, text, path)
        for found in landmarks:
            if found["alias"]:
                self._define_alias(found["alias"], found.end())
            else:
                self._note_definition(found)

    def _landmarks(self) -> list[re.Match[str]]:
        """Where definitions and aliases begin. A file past the limits is refused here."""
        landmarks, depth, operations = [], 0, 0
        for found in _LANDMARK.finditer(self.text):
            kind = found.lastgroup
            depth += (kind == "open") - (kind == "close")
            operations += kind == "operation"
            if kind in ("definition", "alias"):
                landmarks.append(found)
                depth = 0
            elif depth > MAX_NESTING:
                raise self._error(f"brackets nest more than {MAX_NESTING} deep", found.start())
            elif operations > MAX_OPERATIONS:
                raise self._error(f"there are over {MAX_OPERATIONS:,} operations", found.start())
        return landmarks

    def _define_alias(self, name: str, start: int) -> None:
        try:
            with self._errors(start):
                self._parser.seek(start)
                self._parser.attribute_aliases[name] = self._parser.parse_attribute()
        except CompileError as fault:
            self._faults[name] = fault

    def _note_definition(self, found: re.Match[str]) -> None:
        generic = found[0].startswith('"')
        before = (_GENERIC_NAME.search if generic else _CUSTOM_NAME.match)(self.text, found.end())
        if before is None:
            raise self._error("this definition has no name", found.start())
        with self._errors(found.start()):
            self._parser.seek(before.end())
            parser = self._parser
            name = parser.parse_str_literal() if generic else parser.parse_symbol_name().data
        self._starts.setdefault(name, []).append(found.start())
        if "func" in found[0]:
            after = _PRIVATE.match(self.text, self._parser.pos) if generic else None
            self.functions[name] = not (after or "private" in before[0])

    def definition(self, name: str, kind: str, user: Location | None = None) -> Operation:
        """The operation that defines a symbol, as a `func` or a `global`."""
        start, *others = self._starts.get(name, [-1])
        if others:
            raise self._error(f"`@{name}` is defined more than once", others[0])
        if start >= 0 and name not in self._parsed:
            with self._errors(start):
                self._parser.seek(start)
                op = self._parser.parse_operation()
            for undefined in self._parser.forward_ssa_references.items():
                for use in next(iter(undefined[1].values())).uses:
                    raise CompileError(f"`%{undefined[0]}` is not defined", self.at(use.operation))
            self._parsed[name] = op
        if start < 0 or not self._parsed[name].name.endswith(f".{kind}"):
            raise CompileError(
                f"no `{_USUAL_DEFINERS[kind]}` defines `@{name}`", user or Location(self.path)
            )
        return self._parsed[name]

    def at(self, op: Operation) -> Location:
        """An operation that the syntax leaves out has the place of the one around it."""
        while op not in self._parser.starts:
            op = op.parent_op() or op
        return self._location(self._parser.starts[op])

    def _location(self, position: int) -> Location:
        line = bisect(self._lines, position)
        start = self._lines[line - 1]
        text = self.text[start : start + _SHOWN].partition("\n")[0]
        return Location(self.path, line, position - start + 1, text)

    def _error(self, cause: str, position: int) -> CompileError:
        return CompileError(cause, self._location(position))

    @contextmanager
    def _errors(self, start: int) -> Iterator[None]:
        """Turns whatever xDSL raises into an error at the operation that it was reading."""
        try:
            yield
        except UnknownOperation as error:
            raise unsupported(error.msg, self._location(self._parser.open[-1])) from None
        except Exception as error:
            cause = "it nests too deeply" if isinstance(error, RecursionError) else str(error)
            what = "this"
            with suppress(AttributeError, IndexError, TypeError):
                start = self._parser.open[-1]
                what = f"`{_OPERATION_NAME.match(self.text, start)[1]}`"  # type: ignore[index]
            if isinstance(error, ParseError):
                cause, start = error.msg, error.span.start
                for alias, fault in self._faults.items():
                    if f"'{alias}'" in cause:
                        raise fault from None
            raise self._error(f"cannot read {what}: {cause[:_SHOWN]}", start) from None


def lowering_advice(name: str) -> str:
    """For an operation or type of that name."""
    commands = LOWERINGS.get(name.partition(".")[0])
    return f"Lower the file first, with {' or '.join(commands)}." if commands else ""


def unsupported(name: str, location: Location | None) -> CompileError:
    return CompileError(f"`{name}` is not supported", location, lowering_advice(name))
