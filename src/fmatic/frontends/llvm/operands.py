"""Reads operands: a function's own values, globals, constants and constant expressions."""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.frontends.llvm import arithmetic, types, wide
from fmatic.frontends.llvm.constants import BLANK, CLOSING, lane_bytes
from fmatic.frontends.llvm.symbols import Symbols
from fmatic.frontends.llvm.syntax import Words, plain_name, unescaped
from fmatic.frontends.llvm.types import Simple, Struct, Type, Wide
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.frontends.llvm.variables import block_number
from fmatic.frontends.objects import THREAD
from fmatic.ir.core import Constant, Symbol, Value, constant, constant_from_bytes
from fmatic.ir.errors import CompileError
from fmatic.ir.types import I8, I64, PTR

_MODIFIERS = ("inbounds", "nuw", "nusw", "nsw")


def zeros(type: Type) -> list[Value]:
    return [constant(leaf.held, 0) for _, leaf in type.leaves]


class Operands:
    """`words` are those of the instruction at hand."""

    def __init__(self, emitter: Emitter, symbols: Symbols) -> None:
        self.emitter = emitter
        self.symbols = symbols
        self.locals: dict[str, Sequence[Value]] = {}
        self.words = Words("", symbols.listing.types)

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
            return [self._global(self.symbols.resolved(plain_name(words.take())))]
        if words.accept("blockaddress"):
            return [constant(PTR, block_number(self.symbols.listing, words))]
        if word == "getelementptr" or word in arithmetic.CASTS or word in arithmetic.WHOLE:
            return self._expression(words.take())
        if word == "<" and isinstance(type, Simple) and self._is_computed():
            words.take()
            lanes = [self.emitter.unsigned(self.typed()) for _ in words.items(">")]
            return [self.emitter.from_lanes(lanes)]
        if word == "splat" and isinstance(type, Simple) and self._is_computed():
            words.at += 2
            lane = self.emitter.unsigned(self.typed())
            words.expect(")")
            return [self.emitter.splat(lane, type.held.lanes)]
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

    def _is_computed(self) -> bool:
        """Whether the vector constant at hand has an address or an expression in it."""
        words, start = self.words, self.words.at
        words.accept("splat")
        first = words.at + 1
        words.skip()
        inside, words.at = words.words[first : words.at], start
        return any(word[0] in "@(" for word in inside)

    def _global(self, name: str) -> Value:
        symbols = self.symbols
        if name in symbols.listing.globals and "thread_local" in symbols.declared(name).traits:
            if not symbols.use.linked or symbols.use.platform.system != "linux":
                advice = "Only an object file for Linux can have one."
                raise CompileError(f"the global `@{name}` is thread-local", advice=advice)
            symbols.mentioned[name] = symbols.per_thread[name] = None
            return self.emitter.call(Symbol(name + THREAD), [], [PTR])[0]
        return symbols.address(name)

    def _expression(self, name: str) -> list[Value]:
        self.words.modifiers(_MODIFIERS)
        if self.words.accept("inrange"):
            self.words.skip()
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
