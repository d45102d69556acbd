"""A header that declares exported functions, for C and C++."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fmatic.ir.core import Function, Site
from fmatic.ir.parameters import returned_type
from fmatic.ir.signature import Argument, ArrayType, Element, Signature, Size, spelt_size
from fmatic.machine.assembly import quoted, symbol
from fmatic.machine.target import Target

_SCALARS = {
    Element.f16: "_Float16",
    Element.bf16: "__bf16",
    Element.f32: "float",
    Element.f64: "double",
    Element.c64: "float",
    Element.c128: "double",
    Element.bool: "bool",
}
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    contract_assert decltype default delete do double dynamic_cast else enum explicit export extern
    false float for friend goto if inline int long main mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast std struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile while xor xor_eq
"""
_MACROS = """
    I NULL EOF NAN INFINITY complex imaginary errno linux unix noreturn stdin stdout stderr
    WIN32 WIN64 WINNT
"""
# Those words, the names that belong to compilers, and those that <stdint.h> may have.
_RESERVED = re.compile(
    "|".join([*_KEYWORDS.split(), *_MACROS.split(), "_[_A-Z].*", ".*_t", ".*_(MIN|MAX|WIDTH)"])
    + r"|U?INT\w+_C|FMATIC_.*"
)

_TEMPLATE = """\
/* Made by fmatic for {target}. No array needs any alignment. */
#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

/* A function may have the name of one that the compiler knows. */
#if defined(__clang__)
#pragma GCC diagnostic push
#pragma clang diagnostic ignored "-Wincompatible-library-redeclaration"
#elif defined(__GNUC__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wbuiltin-declaration-mismatch"
#endif
#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif
#if defined(__clang__) || defined(__GNUC__)
#pragma GCC diagnostic pop
#endif

#endif
"""


class Export(NamedTuple):
    signature: Signature
    function: Function  # as the front end gave it
    sites: Sequence[Site]  # none if it takes no status


def header(exports: Sequence[Export], target: Target, others: Sequence[str] = ()) -> str:
    """`others` name the functions that only their source can declare."""
    names = _Names()
    # A name that C can spell keeps its spelling, whatever the others become.
    ordered = sorted(exports, key=lambda export: not _is_usable(export.signature.name))
    spelt = {export.signature.name: names.fresh(export.signature.name) for export in ordered}
    texts = [_Declaration(export, spelt[export.signature.name]).text() for export in exports]
    if others:
        why = "These pass a struct, a vector or `...`. Declare them as their source does:"
        texts.append(_comment([why, *(f"  {name}" for name in others)]))
    declarations = "\n".join(texts)
    guard = "FMATIC_" + hashlib.sha256(declarations.encode()).hexdigest()[:16].upper()
    return _TEMPLATE.format(target=target.name, guard=guard, declarations=declarations)


def _is_usable(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not _RESERVED.fullmatch(name)


class _Names:
    def __init__(self) -> None:
        self.taken: set[str] = set()

    def fresh(self, wanted: str) -> str:
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        name = f"x{name}" if not re.match(r"(?!FMATIC_)[A-Za-z]|_[a-z0-9]", name) else name
        while name in self.taken or not _is_usable(name):
            name += "_"
        self.taken.add(name)
        return name


def _comment(lines: Sequence[str]) -> str:
    """Users' text cannot end it, start another, or hold a trigraph."""
    plain = (line.encode("unicode_escape").decode() for line in lines)
    safe = (re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", line) for line in plain)
    return "".join(["/*\n", *(f" * {line}".rstrip() + "\n" for line in safe), " */\n"])


def _literal(text: str) -> str:
    escaped = (chr(b) if chr(b).isalnum() and b < 128 else f"\\{b:03o}" for b in text.encode())
    return '"' + "".join(escaped) + '"'


def _scalar(element: Element) -> str:
    return _SCALARS.get(element) or f"{element.numpy_name}_t"


class _Declaration:
    def __init__(self, export: Export, name: str) -> None:
        self.signature, self.function, self.sites = export
        self.name = name
        self.names = _Names()
        self.sizes = {size: self.names.fresh(size) for size in self.signature.names}
        self.parameters: list[tuple[str, str, str]] = []  # the type, the name and what it is
        self.alone: list[str] = []
        self.records = ""

    def text(self) -> str:
        signature = self.signature
        for argument in signature.arguments:
            self._argument(argument)
        lone = signature.results[0].type if returned_type(signature) else None
        for result in () if lone else signature.results:
            type = result.type if isinstance(result.type, ArrayType) else ArrayType(result.type, ())
            if result.computed:
                self._computed(result.name, type)
            else:
                self._array(Argument(result.name, type, written=True), type, "a result")
        self.parameters += [("int64_t ", name, "a size") for name in self.sizes.values()]
        if self.sites:
            self.parameters.append(("int32_t *", self.names.fresh("status"), "set as below"))
        listed = ", ".join(type + name for type, name, _ in self.parameters) or "void"
        returns = _scalar(lone) if isinstance(lone, Element) else "void"
        prototype = f"{returns} {self.name}({listed})"
        return self.records + _comment(list(self._notes())) + prototype + self._symbol() + ";\n"

    def _symbol(self) -> str:
        name = symbol(self.signature.name)
        if name == self.name:
            return ""
        # GCC hands the label to the assembler as it is, where clang quotes it.
        label, for_gcc = _literal(name), _literal(quoted(name))
        if label == for_gcc:
            return f" __asm__({label})"
        return f"\n#ifdef __clang__\n    __asm__({label})\n#else\n    __asm__({for_gcc})\n#endif\n"

    def _argument(self, argument: Argument) -> None:
        type = argument.type
        if isinstance(type, ArrayType):
            self._array(argument, type, "written" if argument.written else "read")
        elif type.parts == 1:
            self.parameters.append(
                (f"{_scalar(type)} ", self.names.fresh(argument.name), type.name)
            )
        else:
            for part in ("real", "imaginary"):
                name = self.names.fresh(f"{argument.name}_{part[:4]}")
                self.parameters.append((f"{_scalar(type)} ", name, f"{type.name}, {part} part"))

    def _array(self, argument: Argument, type: ArrayType, use: str) -> None:
        element, name = type.element, self.names.fresh(argument.name)
        item, what = _scalar(element), f"{element.name}[{self._sizes(type.shape)}]"
        if type.strides is not None:
            what += f" with strides of ({self._sizes(type.strides)}) bytes"
        elif len(type.shape) > 1:
            what += " in C order"
        if element.parts == 2:
            what += ", each a real and an imaginary part"
        if element in (Element.f16, Element.bf16):
            item, what = "uint16_t", what + ", as bits"
        if argument.bare:
            item, what = "void", "any memory"
        if self.function.params[len(self.parameters)] in self.function.noalias:
            self.alone.append(name)
        qualifier = "" if argument.written else "const "
        self.parameters.append((f"{qualifier}{item} *", name, f"{what}; {use}"))

    def _computed(self, wanted: str, type: ArrayType) -> None:
        element, name = type.element, self.names.fresh(wanted)
        item = "uint16_t" if element in (Element.f16, Element.bf16) else _scalar(element)
        record = f"struct {self.name}_{name}_array"
        self.records += f"{record} {{ {item} *data; int64_t shape[{len(type.shape)}]; }};\n"
        what = f"a new array of {element.name} in C order; `free` its data, whatever the status"
        self.parameters.append((f"{record} *", name, what))

    def _sizes(self, sizes: Sequence[Size]) -> str:
        return ", ".join(spelt_size(size, self.sizes.__getitem__) for size in sizes)

    def _notes(self) -> Iterator[str]:
        yield self.signature.name
        width = max((len(name) for _, name, _ in self.parameters), default=0)
        yield from (f"  {name:<{width}}  {what}" for _, name, what in self.parameters)
        if self.alone:
            yield f"No alias: {', '.join(self.alone)}. These must not share memory with another"
            yield "array, unless both are only read. Any other arrays may overlap."
        elif sum(type.endswith("*") for type, _, _ in self.parameters) > 1 + bool(self.sites):
            yield "The arrays may alias: any of them may overlap."
        if self.sites:
            yield "The status is 0 for success, or:"
        for code, site in enumerate(self.sites, 1):
            place = f" ({site.location})" if site.location else ""
            yield f"  {code}  {site.error}: {site.message}{place}"
