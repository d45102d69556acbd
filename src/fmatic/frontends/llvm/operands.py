"""Reads operands: a function's own values, globals, constants and constant expressions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fmatic.frontends.llvm import arithmetic, types, wide
from fmatic.frontends.llvm.constants import BLANK, CLOSING, lane_bytes, memory_bytes
from fmatic.frontends.llvm.listing import Listing
from fmatic.frontends.llvm.syntax import Words, plain_name, unescaped
from fmatic.frontends.llvm.types import Simple, Struct, Type, Wide
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.ir.core import Constant, Region, Symbol, Table, Value, constant, constant_from_bytes
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.types import I8, I64

_MODIFIERS = ("inbounds", "nuw", "nusw", "nsw")
_ADDRESS = re.compile(r'^(?:"[^"]*"|[^"@])*+@')


def zeros(type: Type) -> list[Value]:
    return [constant(leaf.held, 0) for _, leaf in type.leaves]


class Globals:
    """What one program takes from outside its functions. `wanted` grows as they are mentioned."""

    def __init__(self, listing: Listing, first: str) -> None:
        self.listing = listing
        self.wanted = [first]
        self.copies: dict[Value, tuple[str, Location | None]] = {}  # see `Operands._global`
        self.values: dict[str, Value] = {first: Symbol(first)}

    def resolved(self, word: str) -> str:
        """The name of a global, or of the one that it is an alias of."""
        while " alias " in " " + self.listing.globals.get(word, "").partition("@")[0]:
            words = Words(self.listing.globals[word], self.listing.types).words
            at = next(at for at, found in enumerate(words) if found.startswith("@"))
            if words[at - 2 : at] != [",", "ptr"] or words[at + 1] not in ("", ","):
                break
            word = words[at]
        return word

    def holds_addresses(self, word: str) -> bool:
        return _ADDRESS.search(self.listing.globals.get(word, "")) is not None

    def value(self, word: str) -> Value:
        name = plain_name(word)
        if name not in self.values:
            if word in self.listing.globals:
                with self.content(word) as words:
                    self.values[name] = Table(memory_bytes(words, words.type()) or bytes(1))
            elif self.listing.functions[name].lines:
                self.values[name] = Symbol(name)
                self.wanted.append(name)
            else:
                raise CompileError(f"the function `{name}` is not defined in this file")
        return self.values[name]

    @contextmanager
    def content(self, word: str) -> Iterator[Words]:
        """The type and value of a constant global."""
        words = Words(self.listing.globals[word], self.listing.types)
        found = words.attributes(lambda next: next in ("constant", "global", "alias", "ifunc"))
        if "external" in found or "extern_weak" in found:
            raise CompileError(f"the global `{word}` is not defined in this file")
        if not words.accept("constant"):
            advice = "Declare it constant, or pass its address as an argument."
            raise CompileError(f"the global `{word}` is not constant", advice=advice)
        try:
            yield words
        except CompileError as error:
            raise CompileError(f"in the global `{word}`: {error.cause}") from None


class Operands:
    """`words` are those of the instruction at hand."""

    def __init__(self, emitter: Emitter, globals: Globals, prologue: Region) -> None:
        self.emitter = emitter
        self.prologue = prologue
        self.globals = globals
        self.locals: dict[str, Sequence[Value]] = {}
        self.words = Words("", globals.listing.types)

    def typed(self) -> Operand:
        return self.of(self.words.type())

    def next_typed(self) -> Operand:
        self.words.expect(",")
        return self.typed()

    def pair(self) -> tuple[Operand, Operand]:
        """Two operands whose type is written once."""
        first = self.typed()
        self.words.expect(",")
        return first, self.of(first.type)

    def of(self, type: Type) -> Operand:
        word = self.words.peek()
        if word[0] == "%":
            return Operand(type, self.locals[self.words.take()])
        return Operand(type, self._constant(type, word))

    def _constant(self, type: Type, word: str) -> Sequence[Value]:
        words = self.words
        if word[0] == "@":
            return [self._global(self.globals.resolved(words.take()))]
        if word == "getelementptr" or word in arithmetic.CASTS or word in arithmetic.WHOLE:
            return self._expression(words.take())
        if isinstance(type, Simple):
            return [constant_from_bytes(type.held, lane_bytes(words, type))]
        blank = zeros(type)
        if words.take() in BLANK:
            return blank
        if isinstance(type, Wide):
            parts = ((int(word) >> 8 * at, leaf) for at, leaf in type.leaves)
            return [constant(leaf.held, bits % (1 << leaf.width)) for bits, leaf in parts]
        if word.startswith('c"'):
            return [constant(I8, byte) for byte in unescaped(word)]
        return [value for _ in words.items(CLOSING[word]) for value in self.typed().values]

    def _global(self, word: str) -> Value:
        """A table cannot hold addresses, so a global with some is copied into the frame."""
        e = self.emitter
        if e.region is self.prologue or not self.globals.holds_addresses(word):
            return self.globals.value(word)
        if word not in self.locals:
            outer = self.words, e.region
            try:
                with self.globals.content(word) as self.words:
                    e.region = self.prologue
                    content = self.typed()
                    e.write(copy := e.buffer(content.type.size), content)
            finally:
                self.words, e.region = outer
            self.locals[word], self.globals.copies[copy] = [copy], (word, e.location)
        return self.locals[word][0]

    def _expression(self, name: str) -> list[Value]:
        self.words.modifiers(_MODIFIERS)
        self.words.expect("(")
        if name == "getelementptr":
            values = [self.address()]
        elif name in arithmetic.CASTS:
            values = self.cast(name)
        else:
            values = wide.whole(self.emitter, name, self.typed(), self.next_typed())
        self.words.expect(")")
        return values

    def cast(self, name: str) -> list[Value]:
        operand = self.typed()
        self.words.expect("to")
        return wide.cast(self.emitter, name, operand, self.words.type())

    def more(self) -> bool:
        """Passes a comma, and says whether an operand follows it, and not metadata."""
        return self.words.accept(",") and self.words.peek()[0] != "!"

    def address(self) -> Value:
        """The operands of a `getelementptr`."""
        e = self.emitter
        type: Type = types.array(self.words.type(), 0)
        base = self.next_typed()
        distance: Value = constant(I64, 0)
        while self.more():
            index = self.typed()
            if isinstance(type, Struct):
                assert isinstance(index.value, Constant)
                offset, type = type.member(index.value.values[0])
                distance = e.add(distance, offset)
            else:
                stride, type = type.member(1)
                distance = self._sum(distance, e.mul(e.index(index), stride))
        if distance.type.lanes == 1 and base.simple.item is None:
            return e.offset(base.value, distance)
        return self._sum(e.unsigned(base), distance)

    def _sum(self, *terms: Value) -> Value:
        e, lanes = self.emitter, max(term.type.lanes for term in terms)
        return e.add(*(t if t.type.lanes == lanes else e.splat(t, lanes) for t in terms))
