"""Translates a function's basic blocks into a graph, and that into structured control."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice, takewhile
from typing import NamedTuple

from fmatic.frontends.graph import Edge, Node, structure
from fmatic.frontends.libc import require_no_namesake
from fmatic.frontends.llvm import accesses, calls, convention
from fmatic.frontends.llvm.instructions import INSTRUCTIONS, MODIFIERS, SYNONYMS
from fmatic.frontends.llvm.listing import Instruction, Listing
from fmatic.frontends.llvm.operands import Globals, Operands
from fmatic.frontends.llvm.syntax import NAME, Words
from fmatic.frontends.llvm.types import Type
from fmatic.frontends.llvm.values import Emitter
from fmatic.frontends.llvm.writes import written_pointers
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import FALSE, STRICT, Function, Module, Value, i64, known_int
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.parameters import Parameters
from fmatic.ir.signature import Program
from fmatic.ir.types import I64, PTR

_PHI = re.compile(rf"\s*%{NAME} = phi ")
_TAIL_MARKS = ("tail", "musttail", "notail")
_LARGEST_ALLOCA = 1 << 40


def translate(listing: Listing, name: str) -> Program:
    """The function of that name, with all that it mentions."""
    globals, module = Globals(listing, name), Module()
    translators = []
    for wanted in globals.wanted:
        try:
            translators.append(_Translator(globals, wanted))
            module.add(translators[-1].run()).exported = wanted == name
        except CompileError as error:
            raise _placed(error, listing.location(wanted)) from None
    require_no_namesake(module, set(globals.values.values()))
    first = translators[0]
    written = written_pointers(module, globals.copies)
    for copy, (word, location) in globals.copies.items():
        if copy in written:
            cause = f"the global `{word}` holds addresses, so its own cannot be kept or returned"
            raise CompileError(cause, location)
    arguments = [
        replace(argument, written=argument.bare and param in written and param not in first.read)
        for argument, param in zip(first.signature.arguments, first.function.params, strict=False)
    ]
    return Program(module, replace(first.signature, arguments=tuple(arguments)))


def _placed(error: CompileError, location: Location | None) -> CompileError:
    return CompileError(error.cause, error.location or location, error.advice)


class _Phi(NamedTuple):
    type: Type
    words: Words
    incoming: dict[str, int]  # where in `words` each predecessor's value starts


class _Translator:
    """A block is translated once a branch to it has been, and so after its dominators."""

    def __init__(self, globals: Globals, name: str) -> None:
        self.listing = globals.listing
        self.header = convention.read_header(self.listing, name)
        self.signature = self.header.signature()
        self.parameters = Parameters(self.signature)
        self.function = self.parameters.function
        self.function.large_frame = True
        self.read: set[Value] = set()  # pointers that are promised to be only read through
        self.blocks = self.listing.blocks(name)
        self.node = self.entry = Node(location=self.listing.location(name))
        self.label = next(iter(self.blocks))
        self.emitter = Emitter(self.entry.region, self.entry.location)
        self.operands = Operands(self.emitter, globals, self.function.body)
        self.nodes = {self.label: self.entry}
        self.phis: dict[str, list[_Phi]] = {self.label: []}
        self.pending = [self.label]
        self.saves_stack = any("@llvm.stacksave" in x for x in self.listing.functions[name].lines)
        self.own: dict[str, Callable[[], Sequence[Value] | None]] = {
            "alloca": self._alloca,
            "call": lambda: calls.call(self.operands),
            "invoke": self._invoke,
            "br": self._branch,
            "switch": self._switch,
            "ret": self._return,
            "unreachable": self._unreachable,
        }

    def run(self) -> Function:
        self._receive()
        while self.pending:
            self.label = self.pending.pop()
            self.node = self.nodes[self.label]
            self.emitter.region = self.node.region
            self._block(self.blocks[self.label][len(self.phis[self.label]) :])
        structure(self.entry, self.function.body)
        return self.function

    def _receive(self) -> None:
        e, params = self.emitter, iter(self.function.params)
        for parameter in self.header.parameters:
            values = []
            for (_, leaf), value in zip(parameter.type.leaves, params, strict=False):
                if leaf.held.lanes > 1:
                    value = e.load(convention.carrier(leaf), value)
                values.append(convention.incoming(e, leaf, value))
            if record := parameter.attributes.get("byval"):
                original, values = values[0], [e.buffer(max(record.size, 1))]
                accesses.copy(e, values[0], original, i64(record.size))
            elif "noalias" in parameter.attributes:
                self.function.noalias.update(values)
            if not parameter.attributes.keys().isdisjoint(("readonly", "readnone")):
                self.read.update(values)
            self.operands.locals[parameter.word] = values

    def _block(self, instructions: Sequence[Instruction]) -> None:
        e = self.emitter
        ends = instructions[-2:] if len(instructions) > 1 else instructions
        site = next(filter(None, (calls.failure(*end, self.listing) for end in ends)), None)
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
        self.emitter.flags = flags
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
        known = known_int(size)
        if known is not None:
            if not 0 <= known <= _LARGEST_ALLOCA:
                raise CompileError("this `alloca` is larger than any memory")
            return [Builder(self.function.body, e.location).buffer(max(known, 1))]
        if self.node is not self.entry and not self.saves_stack:
            cause = "an `alloca` of a run-time size must be in the entry block, or have a scope"
            raise CompileError(cause, advice="Use a variable-length array.")
        return [e.buffer(size)]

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
        """Nothing that fmatic compiles unwinds."""
        self._define(calls.call(self.operands))
        self.node.edges = [self._edge(self._target())]

    def _switch(self) -> None:
        e, o = self.emitter, self.operands
        value, default = o.typed().value, self._target()
        cases: dict[str, list[Value]] = {}
        o.words.expect("[")
        while not o.words.accept("]"):
            case = o.typed().value
            cases.setdefault(self._target(), []).append(case)
        edges = {label: self._edge(label) for label in (*cases, default)}
        for label in [label for label in cases if label != default]:
            tests = [e.apply(ops.EQ, value, case) for case in cases[label]]
            self.node.condition = reduce(lambda a, b: e.apply(ops.OR, a, b), tests)
            rest = Node(location=e.location)
            self.node.edges = [edges[label], Edge(rest)]
            self.node, e.region = rest, rest.region
        self.node.edges = [edges[default]]

    def _return(self) -> None:
        e, o = self.emitter, self.operands
        type = o.words.type()
        given = o.of(type).values if type.leaves else []
        pairs = zip(type.leaves, given, strict=True)
        values = [convention.outgoing(e, leaf, value) for (_, leaf), value in pairs]
        if convention.is_returned(type):
            (value,) = values
            e.return_(e.convert(ops.BITCAST, value, I64) if value.type is PTR else value)
            return
        for place, value in zip(self.parameters.results, values, strict=True):
            e.store(place, value)
        e.return_()

    def _unreachable(self) -> None:
        self.emitter.op(ops.UNREACHABLE)
