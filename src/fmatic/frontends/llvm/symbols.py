"""What the names of a file's functions and globals stand for, in one module built from it."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cache

from fmatic.frontends.llvm.listing import Listing
from fmatic.frontends.llvm.variables import Declaration, declaration
from fmatic.frontends.objects import ADDRESS, Platform
from fmatic.ir.core import Symbol, Table, Value
from fmatic.ir.errors import CompileError

_LARGEST_TABLE = 1 << 20  # bytes; a larger constant is not copied into the code that reads it


@dataclass(frozen=True, slots=True)
class Use:
    """What a module is built for.

    A `linked` one keeps C's convention, and holds all that it mentions but for the names that are
    `outside`. Any other is called from Python, and leaves variables and addresses to a linker.
    """

    platform: Platform
    linked: bool = False
    outside: Container[str] = ()
    is_alone: bool = False  # no other file's definition can take the place of one here
    exports: Container[str] = ()  # functions that follow C's convention even if they are static
    fuses: bool = True  # `llvm.fmuladd`, and what has `contract`
    own_maths: bool = True  # in place of the C library's, even without `afn`
    can_find: Callable[[str], bool] = field(default=lambda name: False)


class Symbols:
    """`wanted` grows as functions are mentioned, and `mentioned` as addresses are."""

    def __init__(self, listing: Listing, use: Use) -> None:
        self.listing = listing
        self.use = use
        self.wanted: list[str] = []
        self.mentioned: dict[str, None] = {}
        self.per_thread: dict[str, None] = {}
        self.tables: dict[Value, str] = {}  # constants whose addresses must be the variable's own
        self.callees: dict[str, Symbol] = {}
        self.is_failing = False  # in a block that ends in a failed check
        self.symbol = cache(Symbol)
        self.declared = cache(lambda name: declaration(listing, name))
        self._table = cache(self._read_table)

    def is_replaceable(self, traits: Container[str]) -> bool:
        """Whether a linker may take another definition that does something else."""
        return (
            self.use.linked and not self.use.is_alone and ("weak" in traits or "linkonce" in traits)
        )

    def resolved(self, name: str) -> str:
        """The name itself, or the one that it is just another name for."""
        while name in self.listing.globals and (alias := self.declared(name)).kind == "alias":
            target, offset = alias.aliased()
            if offset or self.is_replaceable(alias.traits):
                break
            name = target
        return name

    def has_body(self, name: str) -> bool:
        """Whether a call of that name runs the file's own code."""
        function = self.listing.functions.get(name)
        if function is None or not function.lines:
            return False
        elsewhere = name in self.use.outside or "available_externally" in function.traits
        return not (self.use.linked and elsewhere)

    def body_name(self, name: str) -> str:
        """That in the module. A function that a linker may replace is called through its name."""
        is_weak = self.is_replaceable(self.listing.functions[name].traits)
        return f"{name}.body" if is_weak else name

    def follows_c(self, name: str) -> bool:
        """Whether the file's function may be called by code that fmatic did not compile."""
        function = self.listing.functions[name]
        is_seen = not function.is_local or name in self.listing.address_taken
        return self.use.linked and (is_seen or function.is_variadic or name in self.use.exports)

    def callee(self, name: str) -> Symbol:
        if name not in self.callees:
            self.callees[name] = self.symbol(name)
            self.wanted.append(name)
        return self.callees[name]

    def address(self, name: str) -> Value:
        if name in self.listing.globals and (table := self._table(name)):
            return table
        if self.is_failing and not self._is_at_hand(name):
            raise CompileError(f"`@{name}` may be missing")
        return self.own_address(name)

    def own_address(self, name: str) -> Symbol:
        self.mentioned[name] = None
        if not self.has_body(name):
            return self.symbol(name)
        return self.callee(name) if self.use.linked else self.symbol(name + ADDRESS)

    def _is_at_hand(self, name: str) -> bool:
        if name in self.listing.globals and self.declared(name).is_defined:
            return not self.declared(name).holds_addresses
        return not self.has_body(name) and self.use.can_find(name)

    def _read_table(self, name: str) -> Table | None:
        declared: Declaration = self.declared(name)
        if declared.kind != "constant" or not declared.is_defined or declared.holds_addresses:
            return None
        if self.is_replaceable(declared.traits):
            return None
        variable = declared.variable()
        is_large = self.use.linked and variable.size > _LARGEST_TABLE
        if (
            is_large
            or variable.size > len(variable.data) + _LARGEST_TABLE
            or variable.alignment > 64
        ):
            return None
        table = Table(variable.data.ljust(variable.size or 1, b"\0"))
        if not any(word in declared.traits for word in ("unnamed_addr", "local_unnamed_addr")):
            self.tables[table] = name
        return table
