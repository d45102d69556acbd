"""Builds modules from a file: one function as Python calls it, or all that an object file holds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fmatic.frontends.libc import require_no_namesake
from fmatic.frontends.llvm.calls import is_panic
from fmatic.frontends.llvm.convention import read_header
from fmatic.frontends.llvm.function import translate
from fmatic.frontends.llvm.listing import Listing
from fmatic.frontends.llvm.symbols import Symbols, Use
from fmatic.frontends.llvm.variables import declaration, hooks, linkage_of
from fmatic.frontends.llvm.writes import written_pointers
from fmatic.frontends.objects import Address, Binding, Linkage, ObjectFile, Variable
from fmatic.ir.core import Module, Value
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.signature import Program

_DISCARDABLE = "internal", "private", "available_externally"
_ALIGNMENT = re.compile(r" align (\d+)")
_MOST_ALIGNED = 64  # bytes, which every function is


def program(listing: Listing, name: str, use: Use) -> Program:
    """The function of that name, with all that it calls."""
    symbols, module, read = Symbols(listing, use), Module(), set[Value]()
    symbols.callee(name)
    for wanted in symbols.wanted:
        translated = translate(symbols, wanted)
        module.add(translated.function).exported = wanted == name
        read |= translated.read
    _finish(module, symbols)
    signature, written = read_header(listing, name).signature(), written_pointers(module)
    arguments = [
        replace(argument, written=argument.bare and param in written and param not in read)
        for argument, param in zip(signature.arguments, module.functions[name].params, strict=False)
    ]
    return Program(module, replace(signature, arguments=tuple(arguments)))


def _finish(module: Module, symbols: Symbols) -> None:
    """A constant stays a table of the code's own, unless its address could give that away."""
    require_no_namesake(module, {symbols.symbol(name) for name in module.functions})
    seen = written_pointers(module, or_compared=True) if symbols.tables else ()
    own = {table: symbols.own_address(x) for table, x in symbols.tables.items() if table in seen}
    for function in module.functions.values() if own else ():
        for op in function.body.walk():
            op.operands = tuple(map(own.get, op.operands, op.operands))


def whole_file(listing: Listing, use: Use) -> ObjectFile:
    """All that a linker would see, and all that that needs."""
    if listing.has_assembly:
        raise CompileError("assembly at the top of a file is not supported", Location(listing.path))
    names = list(_visible(Symbols(listing, use)))
    starts, ends = hooks(listing, "llvm.global_ctors"), hooks(listing, "llvm.global_dtors")
    if not names and not starts and not ends:
        return part_of_file(listing, [x for x, f in listing.functions.items() if f.lines], use)
    found = object_file(listing, [*names, *(x.name for x in (*starts, *ends))], use)
    for name in found.module.functions.keys() & listing.functions.keys():
        _require_usual_place(listing, name)
    return replace(found, constructors=starts, destructors=ends)


def _require_usual_place(listing: Listing, name: str) -> None:
    """All code lies in one section. A name such as `.text.hot` is only advice to the linker."""
    trailer = listing.functions[name].header.rpartition(")")[2]
    section, alignment = re.search(r' section "(?!\.text)', trailer), _ALIGNMENT.search(trailer)
    if section or (alignment and int(alignment[1]) > _MOST_ALIGNED):
        what = "a section of its own" if section else f"an alignment of over {_MOST_ALIGNED} bytes"
        raise CompileError(f"a function with {what} is not supported", listing.location(name))


def part_of_file(listing: Listing, names: Sequence[str], use: Use) -> ObjectFile:
    """Exports just these functions. Several such parts of a file share its visible variables."""
    file = object_file(listing, names, replace(use, exports=names, is_alone=True))
    linkage = dict(file.linkage)
    for name, own in file.linkage.items():
        if name in file.module.functions or name in file.aliases:
            linkage[name] = Linkage(Binding.GLOBAL if name in names else Binding.LOCAL)
        elif name in file.variables and own.binding is Binding.GLOBAL:
            linkage[name] = own._replace(binding=Binding.WEAK)
    return replace(file, linkage=linkage)


def constructors(listing: Listing) -> list[str]:
    found = sorted(hooks(listing, "llvm.global_ctors"), key=lambda hook: hook.priority)
    return [hook.name for hook in found]


def _visible(symbols: Symbols) -> Iterator[str]:
    listing = symbols.listing
    for name, function in listing.functions.items():
        if function.lines and not any(word in function.traits for word in _DISCARDABLE):
            yield name
    for name in listing.globals:
        if not name.startswith("llvm."):
            declared = symbols.declared(name)
            if declared.is_defined and not any(word in declared.traits for word in _DISCARDABLE):
                yield name
    for kept in ("llvm.used", "llvm.compiler.used"):
        if kept in listing.globals:
            yield from (x.name for x in symbols.declared(kept).variable().addresses.values())


def object_file(listing: Listing, names: Iterable[str], use: Use) -> ObjectFile:
    """Those functions and globals, with all that they mention."""
    if listing.reads_errno:
        use = replace(use, own_maths=False)
    symbols, module = Symbols(listing, use), Module()
    variables: dict[str, Variable] = {}
    aliases: dict[str, Address] = {}
    for name in names:
        symbols.own_address(name)
    functions = defined = 0
    while functions < len(symbols.wanted) or defined < len(symbols.mentioned):
        for name in symbols.wanted[functions:]:
            function = module.add(translate(symbols, name).function)
            if function.name != name:
                aliases[name] = Address(function.name)
            functions += 1
        if functions == len(symbols.wanted):
            _finish(module, symbols)
        for name in list(symbols.mentioned)[defined:]:
            defined += 1
            _define(symbols, name, variables, aliases)
    kept = {*symbols.mentioned, *(alias.name for alias in aliases.values())}
    for name, function in module.functions.items():
        function.exported = name in kept
    linkage = {name: declared_linkage(listing, name) for name in (*symbols.mentioned, *aliases)}
    return ObjectFile(module, variables, aliases, linkage, list(symbols.per_thread))


def _define(
    symbols: Symbols, name: str, variables: dict[str, Variable], aliases: dict[str, Address]
) -> None:
    if name not in symbols.listing.globals or name in symbols.use.outside:
        return
    declared = symbols.declared(name)
    if declared.kind == "alias":
        aliases[name] = declared.aliased()
        symbols.own_address(aliases[name].name)
    elif declared.is_defined:
        variables[name] = declared.variable()
        for address in variables[name].addresses.values():
            symbols.own_address(address.name)


def declared_linkage(listing: Listing, name: str) -> Linkage:
    if name in listing.globals:
        return linkage_of(declaration(listing, name).traits)
    if is_panic(listing, name):
        return Linkage(Binding.WEAK)
    return linkage_of(listing.functions[name].traits if name in listing.functions else ())
