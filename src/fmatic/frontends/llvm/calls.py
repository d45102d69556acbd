"""What a `call` becomes: an intrinsic's operations, a failed check, or a call."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fmatic.frontends.llvm import abi, arithmetic, convention
from fmatic.frontends.llvm.constants import BLANK, CLOSING
from fmatic.frontends.llvm.convention import Header, Parameter, read_header
from fmatic.frontends.llvm.listing import Listing
from fmatic.frontends.llvm.operands import Operands, zeros
from fmatic.frontends.llvm.routines import strict, variadic
from fmatic.frontends.llvm.routines.accesses import ACCESSES, IGNORED
from fmatic.frontends.llvm.routines.complex import ROUTINES
from fmatic.frontends.llvm.routines.fortran import FORTRAN_ROUTINES, STOPS
from fmatic.frontends.llvm.routines.intrinsics import INTRINSICS, library_function
from fmatic.frontends.llvm.routines.library import IN_C_LIBRARY, MATHS_INTRINSICS
from fmatic.frontends.llvm.syntax import NAME, plain_name, starts_type
from fmatic.frontends.llvm.types import POINTER, Type
from fmatic.frontends.llvm.values import Emitter, Intrinsic, Operand
from fmatic.ir import ops
from fmatic.ir.core import Flags, Site, Symbol, Value
from fmatic.ir.errors import CompileError, Location

_KNOWN = {**INTRINSICS, **MATHS_INTRINSICS, **ACCESSES}
_ROUTINES = ROUTINES | FORTRAN_ROUTINES
_VALUE_WORDS = {*BLANK, *CLOSING, *arithmetic.CASTS, *arithmetic.WHOLE}
_VALUE_WORDS |= {"true", "splat", "getelementptr", "blockaddress"}
_CALLEE = re.compile(rf"\s*(?:\w*tail )?(?:call|invoke) [^@]*(@{NAME})\(")
_TRAPS = "trap", "ubsantrap", "debugtrap"
_OUT_OF_BOUNDS = re.compile(r"bounds_check|slice_\w*fail")
_TYPE_SUFFIX = re.compile(r"(\.((nx)?v\d+)?(i\d+|b?f\d+|ppcf128|p\d+)|\.inline)+$")


class Call(NamedTuple):
    header: Header  # as the call has it. Its name is empty unless the callee is a function's.
    pointer: Value | None  # to the callee, if it has no name
    arguments: Sequence[Operand]
    rest: str  # the text after them

    @property
    def intrinsic(self) -> str:
        """Without `llvm.` and the types."""
        prefix, _, name = self.header.name.partition(".")
        return _TYPE_SUFFIX.sub("", name) if prefix == "llvm" else ""


def ends_the_program(listing: Listing, name: str, call: str = "") -> bool:
    """Whether the function is another file's, and never returns."""
    callee = listing.functions.get(name)
    if callee is None or callee.lines or "longjmp" in name:
        return False
    return name in STOPS or listing.has_attribute(call + callee.header, "noreturn")


def is_panic(listing: Listing, name: str) -> bool:
    """Rust's code may be linked into a program that lacks Rust's library, and then aborts."""
    return name.startswith(("_ZN4core", "_R")) and ends_the_program(listing, name)


def failure(text: str, location: Location, listing: Listing) -> Site | None:
    """What an instruction means if it calls out of the file, never to return: a panic, say."""
    found = _CALLEE.match(text)
    if found is None or not ends_the_program(listing, plain_name(found[1]), text[found.end() :]):
        return None
    if plain_name(found[1]) in STOPS:
        return Site("AssertionError", "the program reached a `stop` statement", location)
    if _OUT_OF_BOUNDS.search(found[1]):
        return Site("IndexError", "an index is out of bounds", location)
    return Site("AssertionError", f"the program called `{plain_name(found[1])}`", location)


def _starts_value(word: str) -> bool:
    return word[0] in "%@!-0123456789" or word in _VALUE_WORDS or word.startswith('c"')


def read_call(o: Operands) -> Call:
    words, listing = o.words, o.symbols.listing
    attributes = words.attributes(starts_type)
    result, named = Parameter(words.type(), attributes), None
    if words.accept("("):  # only a variadic callee has its type spelt out
        named = sum(not words.accept("...") and bool(words.type()) for _ in words.items(")"))
    name, pointer = "", None
    if words.accept("asm"):
        words.attributes(lambda word: word[0] == '"')
        if words.take() != '""':
            raise CompileError("inline assembly is not supported")
        words.at += 2
        name = "llvm.sideeffect" if not result.type.leaves else "llvm.expect"
        if result.type.leaves and not words.words[words.at - 1].startswith('"=r,0'):
            raise CompileError("inline assembly is not supported")
    elif (
        words.peek()[0] == "@" and o.symbols.resolved(plain_name(words.peek())) in listing.functions
    ):
        name = o.symbols.resolved(plain_name(words.take()))
    else:
        pointer = o.of(POINTER).value
    call = Call(Header(name, [], result), pointer, [], "")
    if call.intrinsic.partition(".")[0] == "dbg" or "noalias.scope" in call.intrinsic:
        return call
    words.expect("(")
    given = [_argument(o) for _ in words.items(")")]
    header = Header(name, [parameter for parameter, _ in given], result, named)
    return Call(header, pointer, [value for _, value in given], " ".join(words.words[words.at :]))


def _argument(o: Operands) -> tuple[Parameter, Operand]:
    type = o.words.type()
    start = o.words.at
    parameter = Parameter(type, o.words.attributes(_starts_value))
    if type.text == "metadata":
        return parameter, Operand(Type(o.words.take().strip('!"')), [])
    alignment = dict(pairwise(o.words.words[start : o.words.at])).get("align", "1")
    return parameter, o.of(type)._replace(alignment=int(alignment))


def make_call(o: Operands, call: Call) -> Sequence[Value]:
    symbols, name, result = o.symbols, call.header.name, call.header.result.type
    if call.intrinsic:
        return _intrinsic(o, call)
    if call.pointer is not None:
        return _call_through(o, call, call.pointer)
    if symbols.has_body(name) and not symbols.follows_c(name):
        if read_header(symbols.listing, name).takes(call.header):
            return _call_plainly(o, call, name)
        if symbols.use.linked:
            raise CompileError(f"this call does not have the types that `{name}` has")
    if not symbols.listing.functions[name].lines and (formula := _routine(o, call)):
        return formula(o.emitter, result, call.arguments)
    callee = symbols.address(name)
    if is_panic(symbols.listing, name):
        with o.emitter.when(o.emitter.integer(ops.EQ, callee, 0)):
            o.emitter.call(Symbol("abort"), [])
    return _call_as_c(o, call, callee)


def _is_approximate(o: Operands) -> bool:
    return o.symbols.use.own_maths or Flags.AFN in o.emitter.flags


def _routine(o: Operands, call: Call) -> Intrinsic | None:
    """What stands for a library's function."""
    name = call.header.name
    if o.symbols.listing.has_attribute(call.rest, "strictfp"):
        return None
    is_inexact = name in _ROUTINES or not IN_C_LIBRARY.keys().isdisjoint((name, name[:-1]))
    sets_errno = name.startswith("sqrt") and o.symbols.listing.reads_errno
    if (is_inexact or sets_errno) and not _is_approximate(o):
        return None
    return _ROUTINES.get(name) or library_function(name, call.header.result.type, call.arguments)


def _call_plainly(o: Operands, call: Call, name: str) -> Sequence[Value]:
    e, named = o.emitter, read_header(o.symbols.listing, name).named
    arguments = list(call.arguments[:named])
    if named is not None:
        extra = variadic.packed(e, call.header.parameters[named:], call.arguments[named:])
        arguments.append(Operand(POINTER, [extra]))
    return convention.call(e, o.symbols.callee(name), arguments, call.header.result.type)


def _call_as_c(o: Operands, call: Call, callee: Value) -> Sequence[Value]:
    symbols, layout = o.symbols, abi.Layout(call.header, o.emitter.platform)
    leaves = [
        leaf for p in (call.header.result, *call.header.parameters) for _, leaf in p.type.leaves
    ]
    if not symbols.use.linked and any(leaf.size > layout.platform.vector_size for leaf in leaves):
        advice = "Pass a pointer to it, or use `fmatic compile`."
        raise CompileError("a vector of over 16 bytes cannot leave the file here", advice=advice)
    declared = symbols.listing.functions.get(call.header.name)
    notes = call.rest + (declared.header if declared else "")
    return layout.call(
        o.emitter, callee, call.arguments, symbols.listing.has_attribute(notes, "returns_twice")
    )


def _call_through(o: Operands, call: Call, pointer: Value) -> Sequence[Value]:
    """For Python, a function of the file that may end the program is called so that it raises."""
    e, symbols = o.emitter, o.symbols
    listing = symbols.listing
    known = [] if symbols.use.linked else [x for x in listing.address_taken if _may_end(listing, x)]
    known = [name for name in known if read_header(listing, name).takes(call.header)]
    if not known:
        return _call_as_c(o, call, pointer)
    done = e.block(leaf.held for _, leaf in call.header.result.type.leaves)
    with e.inside(done.regions[0]):
        for name in known:
            with e.when(e.apply(ops.EQ, pointer, symbols.address(name))):
                e.jump(done, *_call_plainly(o, call, name))
        e.jump(done, *_call_as_c(o, call, pointer))
    return done.results


def _may_end(listing: Listing, name: str) -> bool:
    if not listing.functions[name].lines:
        return False
    reached = [name]
    for caller in reached:
        if not caller or ends_the_program(listing, caller):
            return True
        if caller in listing.functions:
            reached += listing.callees(caller).difference(reached)
    return False


def _intrinsic(o: Operands, call: Call) -> Sequence[Value]:
    e, stem, result = o.emitter, call.intrinsic, call.header.result.type
    if stem in IGNORED or stem.partition(".")[0] in IGNORED:
        return zeros(result)
    if stem in _TRAPS:
        return e.call(Symbol("abort"), [])
    if stem.endswith("fmuladd") and not o.symbols.use.fuses:
        prefix, (a, b, *rest) = stem.removesuffix("fmuladd"), call.arguments
        product = Operand(result, _arithmetic(e, prefix + "fmul", [a, b, *rest[1:]]))
        return _arithmetic(e, prefix + "fadd", [product, *rest])
    if stem.startswith(strict.PREFIX):
        return strict.constrained(stem.removeprefix(strict.PREFIX), e, result, call.arguments)
    if stem not in _KNOWN:
        raise CompileError(f"the intrinsic `{call.header.name}` is not supported")
    compute = _KNOWN[stem] if _is_approximate(o) else IN_C_LIBRARY.get(stem, _KNOWN[stem])
    return compute(e, result, call.arguments)


def _arithmetic(e: Emitter, name: str, arguments: Sequence[Operand]) -> Sequence[Value]:
    """A plain instruction, or its constrained form."""
    return strict.constrained(name.removeprefix(strict.PREFIX), e, arguments[0].type, arguments)
