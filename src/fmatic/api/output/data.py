"""The assembly text for an object's variables, and for how a linker sees each of its names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from fmatic.frontends.objects import THREAD, Address, Binding, Hook, ObjectFile, Platform, Variable
from fmatic.ir.errors import CompileError
from fmatic.machine.assembly import data_lines, quoted, symbol

_USUAL_PRIORITY = 65535


class _Format(NamedTuple):
    prefix: str
    constant: str  # this and the next five are sections
    relocated: str  # constant once the loader has written its addresses
    data: str
    blank: str
    constructors: str
    destructors: str
    weak: str
    weak_reference: str
    hidden: str


_FORMATS = {
    "linux": _Format(
        "",
        *(".rodata", '.data.rel.ro, "aw"', ".data", ".bss"),
        *('.init_array{0}, "aw", @init_array', '.fini_array{0}, "aw", @fini_array'),
        *(".weak {0}", ".weak {0}", ".hidden {0}"),
    ),
    "macos": _Format(
        "_",
        *("__TEXT, __const", "__DATA, __const", "__DATA, __data", "__DATA, __bss, zerofill"),
        *("__DATA, __mod_init_func, mod_init_funcs", "__DATA, __mod_term_func, mod_term_funcs"),
        *(".globl {0}\n\t.weak_definition {0}", ".weak_reference {0}", ".private_extern {0}"),
    ),
    "windows": _Format(
        "",
        *('.rdata, "dr"', '.rdata, "dr"', ".data", ".bss"),
        *('.CRT$XCT{1:05}, "dr"', ""),  # no section of destructors works with every C library
        *(".weak {0}", ".weak {0}", ""),
    ),
}
# A thread's copy of a variable, in ELF's initial-exec model.
_THREAD_ADDRESS = {
    "x86-64": ("movq %fs:0, %rax", "addq {0}@gottpoff(%rip), %rax", "ret"),
    "aarch64": (
        *("adrp x0, :gottprel:{0}", "ldr x0, [x0, :gottprel_lo12:{0}]"),
        *("mrs x1, tpidr_el0", "add x0, x0, x1", "ret"),
    ),
}


def data_text(file: ObjectFile, platform: Platform) -> str:
    """To follow the text of the code, which exports the functions that are plainly global."""
    return "".join(f"{line}\n" for line in _Writer(file, platform).lines())


class _Writer:
    def __init__(self, file: ObjectFile, platform: Platform) -> None:
        self.file, self.platform = file, platform
        self.format = _FORMATS[platform.system]
        self.is_elf = platform.system == "linux"

    def spelt(self, name: str, offset: int = 0) -> str:
        return quoted(self.format.prefix + symbol(name)) + (f"{offset:+}" if offset else "")

    def lines(self) -> Iterator[str]:
        file = self.file
        for name in file.linkage:
            yield from (
                f"\t{line.format(self.spelt(name))}" for line in self.bindings(name) if line
            )
        for name, variable in file.variables.items():
            yield from self.variable(name, variable)
        for name, address in file.aliases.items():
            yield f"\t.set {self.spelt(name)}, {self.spelt(*address)}"
        for name in file.per_thread:
            yield from ("\t.text", "\t.balign 16", f"{self.spelt(name + THREAD)}:")
            code = _THREAD_ADDRESS[self.platform.architecture]
            yield from (f"\t{line.format(self.spelt(name))}" for line in code)
        yield from self.hooks(self.format.constructors, *file.constructors)
        if self.platform.system == "windows":
            yield from (*self.exits(), *self.exports())
        else:
            yield from self.hooks(self.format.destructors, *file.destructors)

    def exits(self) -> Iterator[str]:
        """Each destructor gets a constructor that hands it to `atexit`."""
        for number, (priority, name) in enumerate(self.file.destructors):
            stub = f"fmatic.exit.{number}"
            yield from ("\t.text", f"{self.spelt(stub)}:")
            yield from (f"\tleaq {self.spelt(name)}(%rip), %rcx", "\tjmp atexit")
            yield from self.hooks(self.format.constructors, Hook(priority, stub))

    def exports(self) -> Iterator[str]:
        """As options for the linker."""
        for name, linkage in self.file.linkage.items():
            if linkage.exported and self.defines(name):
                kind = ",data" * (name in self.file.variables)
                yield '\t.section .drectve, "yn"'
                yield from data_lines(f' -export:"{symbol(name)}"{kind}'.encode())

    def defines(self, name: str) -> bool:
        file = self.file
        return name in file.module.functions or name in file.variables or name in file.aliases

    def bindings(self, name: str) -> Iterator[str]:
        binding, hidden, _ = self.file.linkage[name]
        if not self.defines(name):
            yield self.format.weak_reference * (binding is Binding.WEAK)
        elif binding is not Binding.LOCAL:
            yield {Binding.GLOBAL: ".globl {0}", Binding.WEAK: self.format.weak}.get(binding, "")
            yield self.format.hidden * hidden

    def section(self, name: str, variable: Variable) -> str:
        format, is_blank = self.format, not (variable.addresses or any(variable.data))
        if variable.per_thread:
            return '.tbss, "awT", @nobits' if is_blank else '.tdata, "awT", @progbits'
        if variable.section:
            if not re.fullmatch(r"[\w.$,]+", variable.section, re.ASCII):
                raise CompileError(f"the section of `{name}` has a name that is not supported")
            return variable.section + ', "aw"' * self.is_elf
        if variable.constant:
            return format.relocated if variable.addresses else format.constant
        return format.blank if is_blank else format.data

    def variable(self, name: str, variable: Variable) -> Iterator[str]:
        spelt, size, alignment = self.spelt(name), max(variable.size, 1), variable.alignment
        if self.file.linkage[name].binding is Binding.COMMON:
            stated = alignment if self.is_elf else alignment.bit_length() - 1
            yield f"\t.comm {spelt}, {size}, {stated}"
            return
        section = self.section(name, variable)
        if section.endswith("zerofill") and self.file.linkage[name].binding is Binding.WEAK:
            section = self.format.data
        yield from (f"\t.section {section}", f"\t.balign {alignment}", f"{spelt}:")
        if self.is_elf:
            yield from (f"\t.type {spelt}, @object", f"\t.size {spelt}, {size}")
        start = 0
        for at, address in [*sorted(variable.addresses.items()), (size, Address(""))]:
            data = variable.data[start:at].rstrip(b"\0")
            yield from data_lines(data)
            if at > start + len(data):
                yield f"\t.zero {at - start - len(data)}"
            if address.name:
                yield f"\t.quad {self.spelt(*address)}"
            start = at + 8

    def hooks(self, section: str, *hooks: Hook) -> Iterator[str]:
        for priority, name in sorted(hooks, key=lambda hook: hook.priority):
            ending = "" if priority == _USUAL_PRIORITY else f".{priority:05}"
            yield from (f"\t.section {section.format(ending, priority)}", "\t.balign 8")
            yield f"\t.quad {self.spelt(name)}"
