"""Links a file of LLVM IR into this process: its variables, and its functions' addresses."""

from __future__ import annotations

import ctypes
import ctypes.util
import os
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from fmatic.api.loading.library import SharedLibrary
from fmatic.api.output.objects import platform_of
from fmatic.frontends.flags import Fastmath, add_flags
from fmatic.frontends.llvm import modules
from fmatic.frontends.llvm.calls import ends_the_program
from fmatic.frontends.llvm.listing import Listing
from fmatic.frontends.llvm.symbols import Use
from fmatic.frontends.objects import ADDRESS, Binding, ObjectFile
from fmatic.ir.errors import CompileError
from fmatic.lock import LOCK
from fmatic.machine.target import Target
from fmatic.pipeline.options import default_options
from fmatic.runtime.jit.compiling import compile_exported
from fmatic.runtime.platform.pages import Executable, reserved
from fmatic.runtime.platform.system import system

# These keep a function's address after they return, to call it at a time of their own choosing.
_KEEPERS = frozenset(
    (
        *("__cxa_atexit", "on_exit", "at_quick_exit", "signal", "sigaction", "pthread_create"),
        *("pthread_atfork", "pthread_key_create", "thrd_create", "tss_create"),
    )
)
_kept: list[Linker] = []


def _opened(library: SharedLibrary) -> ctypes.CDLL:
    """By its path, its file's name, or the name that `-l` takes."""
    if isinstance(library, ctypes.CDLL):
        return library
    name = os.fspath(library)
    if os.path.isfile(name):
        return ctypes.CDLL(os.path.abspath(name))
    is_short = os.path.basename(name) == name and "." not in name
    return ctypes.CDLL((is_short and ctypes.util.find_library(name)) or name)


@cache
def _compiler_support() -> list[ctypes.CDLL]:
    """GCC's run-time library, which divides 128-bit integers."""
    try:
        return [ctypes.CDLL("libgcc_s.so.1")]
    except OSError:
        return []


def _first_address(libraries: Sequence[ctypes.CDLL], name: str) -> int | None:
    for library in libraries:
        try:
            return ctypes.cast(library[name], ctypes.c_void_p).value
        except AttributeError:
            continue
    return None


class Linker:
    """Each name is linked when it is first needed, along with all that it leads to."""

    def __init__(self, listing: Listing, target: Target, fastmath: Fastmath) -> None:
        self.listing, self.target, self.fastmath = listing, target, fastmath
        self.libraries: list[ctypes.CDLL] = []
        self.addresses: dict[str, int] = {}
        self.memory: list[object] = []  # what holds them
        self.has_started = False

    def open(self, libraries: Sequence[SharedLibrary]) -> None:
        self.libraries += map(_opened, libraries)

    def outside(self, name: str) -> int | None:
        """The address of a symbol that the file does not define."""
        found = _first_address(self.libraries, name) or system().symbol(name)
        return found or _first_address(_compiler_support(), name)

    def address(self, symbol: str) -> int:
        """Of one that compiled code imports."""
        listing, name = self.listing, symbol.removesuffix(ADDRESS)
        is_own = symbol in listing.globals or (name != symbol and name in listing.functions)
        if not is_own:
            return self._required(symbol)
        with LOCK:
            if name not in self.addresses:
                self._link(name)
        return self.addresses[name]

    def start(self) -> None:
        """Runs the file's constructors, once."""
        with LOCK:
            names = [] if self.has_started else modules.constructors(self.listing)
            starts = [self.address(name + ADDRESS) for name in names]
            self.has_started = True
            for address in starts:
                ctypes.CFUNCTYPE(None)(address)()

    def _required(self, name: str) -> int:
        found, listing = self.outside(name), self.listing
        if found is not None:
            return found
        if ends_the_program(listing, name):
            return self._required("abort")
        if modules.declared_linkage(listing, name).binding is Binding.WEAK:
            return 0
        advice = "Name the library that has it: fm.load(path, libraries=[...])."
        cause = f"`{name}` is not defined in this file, nor in the process"
        raise CompileError(cause, listing.first_use(name), advice)

    def _link(self, name: str) -> None:
        use = Use(platform_of(self.target), linked=True, outside=self.addresses, is_alone=True)
        file = modules.object_file(self.listing, [name], use)
        if file.per_thread or any(x.per_thread for x in file.variables.values()):
            raise CompileError(
                "a thread-local global needs an object file", self.listing.location(name)
            )
        found, places = dict(self.addresses), {}
        size = 0
        for variable_name, variable in file.variables.items():
            places[variable_name] = size + -size % variable.alignment
            size = places[variable_name] + max(variable.size, 1)
        memory = reserved(size or 1)
        found |= {key: memory.ctypes.data + place for key, place in places.items()}

        def resolve(wanted: str) -> int:
            if wanted in file.aliases:
                return resolve(file.aliases[wanted].name) + file.aliases[wanted].offset
            return found.get(wanted) or self._required(wanted)

        code = self._loaded(file, resolve, found)
        for key, variable in file.variables.items():
            data = bytearray(variable.data)
            for at, (target, offset) in variable.addresses.items():
                data[at : at + 8] = ((resolve(target) + offset) % (1 << 64)).to_bytes(8, "little")
            memory[places[key] : places[key] + len(data)] = np.frombuffer(data, np.uint8)
        self.addresses |= found | {name: resolve(name)}
        self.memory += memory, code
        if (
            code
            and self not in _kept
            and (self.libraries or _KEEPERS & self.listing.functions.keys())
        ):
            _kept.append(self)

    def _loaded(
        self, file: ObjectFile, resolve: Callable[[str], int], found: dict[str, int]
    ) -> Executable | None:
        """Adds the addresses of its functions to `found`."""
        module = add_flags(file.module, self.fastmath)
        if not module.functions:
            return None
        for function in module.functions.values():
            function.large_frame = False  # a thread of Python's may have a small stack
        code = Executable(compile_exported(module, self.target, default_options()), resolve)
        kept = [name for name, function in module.functions.items() if function.exported]
        found |= {name: code.address(name) for name in kept}
        return code
