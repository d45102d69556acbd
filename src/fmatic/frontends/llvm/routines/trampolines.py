"""How flang passes a procedure of the main program that uses that program's variables.

A trampoline is code on the stack that adds one argument, the host's variables. The main program
runs once, so a global can hold that argument, and an ordinary function can add it.
"""

from __future__ import annotations

import re

from fmatic.frontends.llvm.convention import read_header
from fmatic.frontends.llvm.listing import Definition, Listing

_MAIN = "_QQmain"
_POINTER = r"ptr [^,%@]*?([%@][\w.$]+|null)"
_INIT = re.compile(
    rf"  (?:tail )?call void @llvm\.init\.trampoline\({_POINTER}, {_POINTER}, {_POINTER}\)"
)
_ADJUST = re.compile(rf"  (%[\w.$]+) = (?:tail )?call ptr @llvm\.adjust\.trampoline\({_POINTER}\)")


def replace_trampolines(listing: Listing) -> None:
    lines = listing.functions[_MAIN].lines if _MAIN in listing.functions else []
    made: dict[str, str] = {}
    for at, line in enumerate(lines):
        if found := _INIT.match(line):
            memory, callee, host = found.groups()
            made[memory] = _forwarder(listing, callee[1:])
            lines[at] = f"  store ptr {host}, ptr {callee}.host"
        elif (found := _ADJUST.match(line)) and found[2] in made:
            lines[at] = f"  {found[1]} = freeze ptr @{made[found[2]]}"


def _forwarder(listing: Listing, callee: str) -> str:
    header, name = read_header(listing, callee), f"{callee}.trampoline"
    passed = [
        f"{p.type} {'%host' if 'nest' in p.attributes else p.word}" for p in header.parameters
    ]
    own = ", ".join(text for text in passed if not text.endswith("%host"))
    result = header.result.type
    listing.globals[f"{callee}.host"] = "internal global ptr null"
    listing.functions[name] = Definition(
        f"define internal {result} @{name}({own}) {{",
        [
            f"  %host = load ptr, ptr @{callee}.host",
            f"  %result = call {result} @{callee}({', '.join(passed)})",
            f"  ret {result} %result",
        ],
    )
    return name
