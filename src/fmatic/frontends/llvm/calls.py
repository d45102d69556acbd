"""What a `call` becomes: an intrinsic's operations, a failed check, or a call."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from fmatic.frontends.llvm import arithmetic, convention
from fmatic.frontends.llvm.accesses import ACCESSES, C_LIBRARY, IGNORED
from fmatic.frontends.llvm.complex import ROUTINES
from fmatic.frontends.llvm.constants import BLANK, CLOSING
from fmatic.frontends.llvm.fortran import FORTRAN_ROUTINES, RUNTIME, STOPS
from fmatic.frontends.llvm.intrinsics import INTRINSICS, library_function
from fmatic.frontends.llvm.library import MATHS_INTRINSICS, MATHS_LIBRARY
from fmatic.frontends.llvm.listing import Listing
from fmatic.frontends.llvm.operands import Operands, zeros
from fmatic.frontends.llvm.syntax import NAME, plain_name, starts_type
from fmatic.frontends.llvm.types import POINTER, Type
from fmatic.frontends.llvm.values import Operand
from fmatic.ir.core import Site, Symbol, Value
from fmatic.ir.errors import CompileError, Location

_KNOWN = {**INTRINSICS, **MATHS_INTRINSICS, **ACCESSES}
_ROUTINES = ROUTINES | FORTRAN_ROUTINES
_VALUE_WORDS = {*BLANK, *CLOSING, *arithmetic.CASTS, *arithmetic.WHOLE}
_VALUE_WORDS |= {"true", "splat", "getelementptr"}
_CALLEE = re.compile(rf"\s*(?:\w*tail )?(?:call|invoke) [^@]*(@{NAME})\(")
_OUT_OF_BOUNDS = re.compile(r"bounds_check|slice_\w*fail")
_TYPE_SUFFIX = re.compile(r"(\.((nx)?v\d+)?(i\d+|b?f\d+|ppcf128|p\d+)|\.inline)+$")


def failure(text: str, location: Location, listing: Listing) -> Site | None:
    """What an instruction means if it calls out of the file, never to return: a panic, say."""
    found = _CALLEE.match(text)
    callee = listing.functions.get(plain_name(found[1])) if found else None
    if found is None or callee is None or callee.lines:
        return None
    if plain_name(found[1]) in STOPS:
        return Site("AssertionError", "the program reached a `stop` statement", location)
    if not listing.never_returns(text[found.end() :] + callee.header):
        return None
    if _OUT_OF_BOUNDS.search(found[1]):
        return Site("IndexError", "an index is out of bounds", location)
    return Site("AssertionError", f"the program called `{plain_name(found[1])}`", location)


def _starts_value(word: str) -> bool:
    return word[0] in "%@-0123456789" or word in _VALUE_WORDS or word.startswith('c"')


def call(o: Operands) -> Sequence[Value]:
    words = o.words
    words.attributes(starts_type)
    result = words.type()
    if words.peek() == "(":
        words.skip()
    word = o.globals.resolved(words.peek())
    if word[0] not in "@%":
        what = "inline assembly" if word == "asm" else f"a call to `{word}`"
        raise CompileError(f"{what} is not supported")
    name = plain_name(word)
    declared = o.globals.listing.functions.get(name) if word[0] == "@" else None
    if declared is None or declared.lines:
        return _call_within(o, result)
    words.take()
    if name.startswith("llvm."):
        return _intrinsic(o, name, result)
    arguments = _arguments(o)
    if formula := _ROUTINES.get(name) or library_function(name, result, arguments):
        return formula(o.emitter, result, arguments)
    if name not in C_LIBRARY | MATHS_LIBRARY:
        advice = "Link its definition in first, as llvm-link does."
        if name.startswith(RUNTIME):
            advice = (
                "It is in flang's runtime. From -O1 on, flang writes most array statements out; "
                "write any others as loops, and leave input and output to the caller."
            )
        raise CompileError(f"the function `{name}` is not defined in this file", advice=advice)
    return convention.call(o.emitter, Symbol(name), arguments, result)


def _call_within(o: Operands, result: Type) -> Sequence[Value]:
    callee = o.of(POINTER).value
    arguments = _arguments(o)
    if isinstance(callee, Symbol):
        header = convention.read_header(o.globals.listing, callee.name)
        wanted = [p.type.text for p in (*header.parameters, header.result)]
        if wanted != [*(argument.type.text for argument in arguments), result.text]:
            raise CompileError(f"this call does not have the types that `{callee.name}` has")
        return convention.call(o.emitter, callee, arguments, result)
    raise CompileError("a call through a pointer is not supported")


def _intrinsic(o: Operands, name: str, result: Type) -> Sequence[Value]:
    stem = _TYPE_SUFFIX.sub("", name.removeprefix("llvm."))
    if stem in IGNORED or stem.partition(".")[0] in IGNORED:
        return zeros(result)
    if stem not in _KNOWN:
        raise CompileError(f"the intrinsic `{name}` is not supported")
    return _KNOWN[stem](o.emitter, result, _arguments(o))


def _arguments(o: Operands) -> list[Operand]:
    o.words.expect("(")
    found = []
    for _ in o.words.items(")"):
        type = o.words.type()
        start = o.words.at
        o.words.attributes(_starts_value)
        alignment = dict(pairwise(o.words.words[start : o.words.at])).get("align", "1")
        found.append(o.of(type)._replace(alignment=int(alignment)))
    return found
