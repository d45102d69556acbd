"""What an object file holds beside its code: variables, and how a linker sees each name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from fmatic.ir.core import Module
from fmatic.ir.records import record

# Endings for the names of symbols that no source has.
ADDRESS = ".address"  # a function of the file, as it is called through a pointer
THREAD = ".thread"  # a function that gives the calling thread's copy of a variable


class Binding(Enum):
    LOCAL = auto()
    GLOBAL = auto()
    WEAK = auto()  # another definition takes its place; or, if undefined, it may stay so
    COMMON = auto()  # zeros, merged with the others of that name


class Linkage(NamedTuple):
    binding: Binding
    hidden: bool = False  # from outside its shared library
    exported: bool = False  # from its DLL


class Address(NamedTuple):
    """So many bytes past a symbol."""

    name: str
    offset: int = 0


@record
class Variable:
    size: int
    alignment: int
    data: bytes  # zeros fill the rest
    addresses: Mapping[int, Address]  # by where in `data` the linker writes each
    constant: bool = False
    per_thread: bool = False
    section: str = ""


class Hook(NamedTuple):
    """A function that runs before or after `main`."""

    priority: int
    name: str


@record
class ObjectFile:
    """The module's exported functions are those whose addresses are needed."""

    module: Module
    variables: Mapping[str, Variable]
    aliases: Mapping[str, Address]
    linkage: Mapping[str, Linkage]  # of all the names that it defines or uses
    per_thread: Sequence[str] = ()  # the variables for which it calls a `THREAD` function
    constructors: Sequence[Hook] = ()
    destructors: Sequence[Hook] = ()


class Platform(NamedTuple):
    """As much of a target as C's calling convention depends on."""

    architecture: str = "x86-64"
    system: str = "linux"  # or "macos" or "windows"
    vector_size: int = 16  # bytes of the widest register
