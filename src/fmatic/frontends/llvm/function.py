"""Translates a function's basic blocks into a graph, and that into structured control."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice, takewhile
from typing import NamedTuple

from fmatic.frontends.graph import Edge, Node, ScopeError, structure
from fmatic.frontends.llvm import abi, calls, convention
from fmatic.frontends.llvm.instructions import INSTRUCTIONS, MODIFIERS, SYNONYMS
from fmatic.frontends.llvm.listing import Instruction
from fmatic.frontends.llvm.operands import Operands
from fmatic.frontends.llvm.routines import accesses, variadic
from fmatic.frontends.llvm.routines.stack import Stack
from fmatic.frontends.llvm.symbols import Symbols
from fmatic.frontends.llvm.syntax import NAME, Words
from fmatic.frontends.llvm.types import Type
from fmatic.frontends.llvm.values import Emitter, Operand
from fmatic.frontends.objects import Platform
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import (
    FALSE,
    STRICT,
    Flags,
    Function,
    Passing,
    Region,
    Value,
    constant,
    i64,
    known_int,
)
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.parameters import Parameters, result_pointers
from fmatic.ir.types import I64, PTR

_PHI = re.compile(rf"\s*%{NAME} = phi ")
_FRAME = re.compile(rf"(?P<frame>%{NAME}) = .*@llvm\.frameaddress.*")
_SETJMP = re.compile(r"@(?:_|__intrinsic_)setjmp(?:ex)?\(.*")
_TAIL_MARKS = ("tail", "musttail", "notail")
_LARGEST_ALLOCA = 1 << 40


class Translated(NamedTuple):
    function: Function
    read: set[Value]  # pointers that are promised to be only read through


def translate(symbols: Symbols, name: str) -> Translated:
    try:
        try:
            return _Translator(symbols, name, has_stack=False).run()
        except ScopeError:
            return _Translator(symbols, name, has_stack=True).run()
    except CompileError as error:
        raise _placed(error, symbols.listing.location(name)) from None


def _placed(error: CompileError, location: Location | None) -> CompileError:
    return type(error)(error.cause, error.location or location, error.advice)


class _Phi(NamedTuple):
    type: Type
    words: Words
    incoming: dict[str, int]  # where in `words` each predecessor's value starts


class _Translator:
    """A block is translated once a branch to it has been, and so after its dominators."""

    def __init__(self, symbols: Symbols, name: str, *, has_stack: bool) -> None:
        self.symbols, self.listing = symbols, symbols.listing
        self.header = convention.read_header(self.listing, name)
        self.layout = (
            abi.Layout(self.header, symbols.use.platform) if symbols.follows_c(name) else None
        )
        self.function = self._start(symbols.body_name(name))
        self.function.large_frame, self.function.aborts = True, symbols.use.linked
        self.read: set[Value] = set()
        self.blocks = self.listing.blocks(name)
        self.node = self.entry = Node(location=self.listing.location(name))
        self.label = next(iter(self.blocks))
        self.emitter = Emitter(self.entry.region, self.entry.location)
        self.emitter.platform = symbols.use.platform
        self.operands = Operands(self.emitter, symbols)
        self.stack = Stack(self.emitter) if has_stack else None
        self.extras: variadic.Extras | None = None
        self.nodes = {self.label: self.entry}
        self.phis: dict[str, list[_Phi]] = {self.label: []}
        self.pending = [self.label]
        self.has_saved = False  # the stack pointer, in this block: an `alloca` then has a scope
        self.own: dict[str, Callable[[], Sequence[Value] | None]] = {
            "alloca": self._alloca,
            "call": self._call,
            "va_arg": self._next_argument,
            "indirectbr": self._computed_branch,
            "invoke": self._invoke,
            "br": self._branch,
            "switch": self._switch,
            "ret": self._return,
            "unreachable": self._unreachable,
        }

    def _start(self, name: str) -> Function:
        if self.layout is None:
            function = Parameters(self.header.signature()).function
            function.name = name
            return function
        slots = self.layout.slots
        if self.header.named is not None:
            slots = slots + variadic.extra_slots(slots, self.layout.platform)
        return Function(
            name,
            Region(type for type, _ in slots),
            tuple(self.layout.results),
            unsigned_result="zeroext" in self.header.result.attributes,
            passing=Passing(tuple(role for _, role in slots)),
        )

    def run(self) -> Translated:
        self._receive()
        while self.pending:
            self.label = self.pending.pop()
            self.node = self.nodes[self.label]
            self.emitter.region = self.node.region
            self._block(self.blocks[self.label][len(self.phis[self.label]) :])
        structure(self.entry, self.function.body)
        return Translated(self.function, self.read)

    def _receive(self) -> None:
        e, params, layout = self.emitter, self.function.params, self.layout
        received = list(layout.receive(e, params)) if layout else self._receive_plainly()
        if self.header.named is not None:
            count = len(self.header.signature().arguments)
            extra = params[len(layout.slots) :] if layout else params[count - 1 : count]
            self.extras = variadic.Extras(e, self._written_for(), extra)
        for parameter, values in zip(self.header.parameters, received, strict=True):
            if "noalias" in parameter.attributes and "byval" not in parameter.attributes:
                self.function.noalias.update(values)
            if not parameter.attributes.keys().isdisjoint(("readonly", "readnone")):
                self.read.update(values)
            self.operands.locals[parameter.word] = values

    def _receive_plainly(self) -> list[list[Value]]:
        e, params, received = self.emitter, iter(self.function.params), []
        for parameter in self.header.parameters:
            values = []
            for (_, leaf), value in zip(parameter.type.leaves, params, strict=False):
                if leaf.held.lanes > 1:
                    value = e.load(convention.carrier(leaf), value)
                values.append(convention.incoming(e, leaf, value))
            if record := parameter.attributes.get("byval"):
                original, values = values[0], [self._local(i64(record.size), record.alignment)]
                accesses.copy(e, values[0], original, i64(record.size))
            received.append(values)
        return received

    def _written_for(self) -> Platform:
        """The file's own platform, on which the layout of a `va_list` depends."""
        own, wanted = self.listing.platform or self.emitter.platform, self.emitter.platform
        if own[:2] != wanted[:2]:
            cause = (
                f"this `va_list` is that of {own.architecture} on {own.system}, not the target's"
            )
            raise CompileError(cause, advice="Give the other compiler the same target.")
        return own

    def _block(self, instructions: Sequence[Instruction]) -> None:
        e, self.has_saved = self.emitter, False
        ends = instructions[-2:] if len(instructions) > 1 else instructions
        site = next(filter(None, (calls.failure(*end, self.listing) for end in ends)), None)
        site = None if self.symbols.use.linked else site
        self.symbols.is_failing = site is not None
        for text, location in instructions:
            e.location = location
            if site is not None and location is site.location:
                break
            try:
                self._instruction(Words(text, self.listing.types))
            except CompileError as error:
                if site is None:
                    raise _placed(error, location) from None
                break  # all that is left prepares a message that will not be printed
        if site is not None:
            if self.stack:
                self.stack.restore()
            e.check(FALSE, site)
            self._unreachable()

    def _instruction(self, words: Words) -> None:
        self.operands.words = words
        result = words.take() if words.peek()[0] == "%" else None
        words.accept("=")
        words.modifiers(_TAIL_MARKS)
        name, flags = words.take(), STRICT
        for modifier in words.modifiers(MODIFIERS):
            name, flags = SYNONYMS.get((name, modifier), name), flags | MODIFIERS[modifier]
        self.emitter.flags = flags if self.symbols.use.fuses else flags & ~Flags.CONTRACT
        self.result = result
        if name in INSTRUCTIONS:
            self._define(INSTRUCTIONS[name](self.operands))
        elif name in self.own:
            self._define(self.own[name]())
        else:
            raise CompileError(f"the instruction `{name}` is not supported")

    def _define(self, values: Sequence[Value] | None) -> None:
        if self.result is not None and values is not None:
            self.operands.locals[self.result] = values

    def _alloca(self) -> list[Value]:
        e, o = self.emitter, self.operands
        size: Value = i64(min(o.words.type().size, _LARGEST_ALLOCA + 1))
        if o.more() and o.words.peek() not in ("align", "addrspace"):
            size = e.mul(e.resized(o.typed().value, I64), size)
            o.more()
        return [self._local(size, int(o.words.take()) if o.words.accept("align") else 1)]

    def _local(self, size: Value, alignment: int) -> Value:
        e = self.emitter
        known = known_int(size)
        if alignment > ops.BUFFER_ALIGNMENT:
            padded = e.add(size, alignment) if known is None else i64(known + alignment)
            return e.aligned(self._local(padded, 1), alignment)
        if known is not None:
            if not 0 <= known <= _LARGEST_ALLOCA:
                raise CompileError("this `alloca` is larger than any memory")
            return Builder(self.function.body, e.location).buffer(max(known, 1))
        if self.stack:
            return self.stack.allocate(size)
        if self.node is not self.entry and not self.has_saved:
            raise ScopeError("this memory must last until the function returns")
        return e.buffer(size)

    def _call(self) -> Sequence[Value]:
        """Those intrinsics are here that work on the function's own frame."""
        e, call = self.emitter, calls.read_call(self.operands)
        pointers = [
            argument.values[0] for argument in call.arguments if argument.type.text == "ptr"
        ]
        if call.intrinsic in ("stacksave", "stackrestore"):
            self.has_saved = call.intrinsic == "stacksave"
        if call.intrinsic == "va_start" and self.extras:
            self.extras.start(e, *pointers)
        elif call.intrinsic == "va_copy":
            variadic.copy_list(e, self._written_for(), *pointers)
        elif call.intrinsic == "stacksave" and self.stack:
            return [self.stack.save()]
        elif call.intrinsic == "stackrestore" and self.stack:
            self.stack.restore(*pointers)
        elif call.intrinsic == "frameaddress" and self._only_setjmp_takes_the_frame():
            return [constant(PTR, 0)]  # with which `longjmp` does not unwind, as on other systems
        else:
            return calls.make_call(self.operands, call)
        return []

    def _only_setjmp_takes_the_frame(self) -> bool:
        """On Windows it is that function's second argument."""
        text = "\n".join(x.text for block in self.blocks.values() for x in block)
        frames = {found["frame"] for found in _FRAME.finditer(text)}
        others = _FRAME.sub("", _SETJMP.sub("", text))
        return frames.isdisjoint(found[0] for found in re.finditer(f"%{NAME}", others))

    def _next_argument(self) -> list[Value]:
        o = self.operands
        place = o.typed().value
        o.words.expect(",")
        return variadic.next_argument(self.emitter, self._written_for(), place, o.words.type())

    def _edge(self, label: str) -> Edge:
        o = self.operands
        if label not in self.nodes:
            self._open(label)
        words, values = o.words, list[Value]()
        for phi in self.phis[label]:
            o.words = phi.words
            o.words.at = phi.incoming[self.label]
            values += o.of(phi.type).values
        o.words = words
        return Edge(self.nodes[label], values)

    def _open(self, label: str) -> None:
        block = self.blocks[label]
        found = list(takewhile(lambda instruction: _PHI.match(instruction.text), block))
        phis = self.phis[label] = [self._phi(instruction) for instruction in found]
        types = [leaf.held for phi in phis for _, leaf in phi.type.leaves]
        node = self.nodes[label] = Node(types, block[0].location)
        params = iter(node.region.params)
        for phi in phis:
            self.operands.locals[phi.words.words[0]] = list(islice(params, len(phi.type.leaves)))
        self.pending.append(label)

    def _phi(self, instruction: Instruction) -> _Phi:
        words = Words(instruction.text, self.listing.types)
        words.at = words.words.index("phi") + 1
        words.modifiers(MODIFIERS)
        try:
            type, incoming = words.type(), {}
            _ = type.leaves
        except CompileError as error:
            raise _placed(error, instruction.location) from None
        while words.accept("["):
            start = words.at
            while not words.accept(","):
                words.skip()
            label = words.take()
            incoming[label if label in self.blocks else ""] = start
            words.expect("]")
            words.accept(",")
        return _Phi(type, words, incoming)

    def _target(self) -> str:
        words = self.operands.words
        words.at = words.words.index("label", words.at) + 1
        return words.take()

    def _branch(self) -> None:
        if self.operands.words.peek() != "label":
            self.node.condition = self.operands.typed().value
        count = 1 if self.node.condition is None else 2
        self.node.edges = [self._edge(self._target()) for _ in range(count)]

    def _invoke(self) -> None:
        """An exception passes through, and skips the cleaning up that the file has for it."""
        self._define(self._call())
        self.node.edges = [self._edge(self._target())]
        pad = next(x.text for x in self.blocks[self._target()] if not _PHI.match(x.text))
        if self.symbols.use.linked and " catch " in pad:
            advice = "Give rustc `-C panic=abort`, or clang `-fno-exceptions`."
            raise CompileError("catching an exception is not supported", advice=advice)

    def _computed_branch(self) -> None:
        o, numbers = self.operands, self.listing.labels(self.header.name)
        address = o.typed().value
        labels = [self._target() for _ in range(o.words.words.count("label"))]
        if labels:
            self._choose(address, {x: [constant(PTR, numbers[x])] for x in labels}, labels[-1])
        else:
            self._unreachable()

    def _switch(self) -> None:
        o = self.operands
        value, default = o.typed().value, self._target()
        cases: dict[str, list[Value]] = {}
        o.words.expect("[")
        while not o.words.accept("]"):
            case = o.typed().value
            cases.setdefault(self._target(), []).append(case)
        self._choose(value, cases, default)

    def _choose(self, value: Value, cases: dict[str, list[Value]], default: str) -> None:
        e = self.emitter
        edges = {label: self._edge(label) for label in (*cases, default)}
        for label in [label for label in cases if label != default]:
            tests = [e.apply(ops.EQ, value, case) for case in cases[label]]
            self.node.condition = reduce(lambda a, b: e.apply(ops.OR, a, b), tests)
            rest = Node(location=e.location)
            rest.is_case = True
            self.node.edges = [edges[label], Edge(rest)]
            self.node, e.region = rest, rest.region
        self.node.edges = [edges[default]]

    def _return(self) -> None:
        e, o = self.emitter, self.operands
        type = o.words.type()
        given = o.of(type).values if type.leaves else []
        if self.stack:
            self.stack.restore()
        if self.layout:
            self.layout.return_(e, self.function.params, Operand(type, given))
            return
        pairs = zip(type.leaves, given, strict=True)
        values = [convention.outgoing(e, leaf, value) for (_, leaf), value in pairs]
        if convention.is_returned(type):
            (value,) = values
            e.return_(e.convert(ops.BITCAST, value, I64) if value.type is PTR else value)
            return
        places = result_pointers(self.header.signature(), self.function)
        for place, value in zip(places, values, strict=True):
            e.store(place, value)
        e.return_()

    def _unreachable(self) -> None:
        self.emitter.op(ops.UNREACHABLE)
