"""Writes IR in the text form that `fmatic.ir.parser` reads."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import fields

import numpy as np

from fmatic import late
from fmatic.ir import ops
from fmatic.ir.core import (
    TRAITS,
    Access,
    Constant,
    Function,
    Loop,
    Module,
    Op,
    Passing,
    Region,
    Site,
    Symbol,
    Table,
    Value,
)
from fmatic.ir.evaluate import unsigned
from fmatic.ir.signature import Argument, ArrayType, Derived, Program, Signature, Size
from fmatic.ir.types import BOOL, F64, I64, Type


def to_text(subject: Program | Module | Function, signatures: Sequence[Signature] = ()) -> str:
    """Values are numbered in order, so equal programs give equal text. Locations are left out."""
    if isinstance(subject, Program):
        return to_text(subject.module, [subject.signature])
    tables: dict[Table, str] = {}
    functions = subject.functions.values() if isinstance(subject, Module) else [subject]
    texts = [_Printer(tables).function(function) for function in functions]
    heading = [f'table {name} = "{table.data.hex()}"\n' for table, name in tables.items()]
    return "\n".join([f"{_signature(signature)}\n" for signature in signatures] + heading + texts)


def _name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII) else _quoted(name)


def _quoted(text: str) -> str:
    if text.isascii() and text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    quoted: str = late.module("json").dumps(text)  # which takes longer to load than printing does
    return quoted


def _signature(signature: Signature) -> str:
    arguments, results = (
        ", ".join(map(_argument, part)) for part in (signature.arguments, signature.results)
    )
    return f"signature @{_name(signature.name)}({arguments})" + (results and f" -> ({results})")


def _argument(argument: Argument) -> str:
    type = argument.type
    if isinstance(type, ArrayType):
        extents = ("*" if argument.computed else _size(extent) for extent in type.shape)
        text = f"{type.element.name}[{', '.join(extents)}]"
        if type.strides is not None:
            text += f" strides[{', '.join(map(_size, type.strides))}]"
    else:
        text = type.name
    return (
        f"{_name(argument.name)}: {text}" + " bare" * argument.bare + " written" * argument.written
    )


def _size(size: Size) -> str:
    if isinstance(size, Derived):
        return f"({_size(size.left)} {size.operator} {_size(size.right)})"
    return _name(size) if isinstance(size, str) else str(size)


def _constant(value: Constant) -> str:
    element = value.type.element
    if element.is_float:
        bits = unsigned(value.lanes).tolist()
        lanes = [_float(element, *lane) for lane in zip(value.values, bits, strict=True)]
    else:
        lanes = [str(lane).lower() for lane in value.values]
    if value.type in (I64, BOOL):
        return lanes[0]
    return f"{value.type} " + (lanes[0] if len(set(lanes)) == 1 else f"<{' '.join(lanes)}>")


def _float(element: Type, number: float, bits: int) -> str:
    """A NaN is written as its bits, which keeps its sign and payload."""
    if number != number:
        return hex(bits)
    short = str(np.float32(number)) if element is not F64 else ""
    return short if short and float(np.float32(float(short))) == number else repr(number)


class _Printer:
    def __init__(self, tables: dict[Table, str]) -> None:
        self.tables = tables
        self.names: dict[Value, str] = {}
        self.labels: dict[Op, str] = {}
        self.lines: list[str] = []

    def function(self, function: Function) -> str:
        params = ", ".join(
            self.definitions([param])
            + " noalias" * (param in function.noalias)
            + " unbounded" * (param in function.unbounded)
            for param in function.params
        )
        text = f"function @{_name(function.name)}({params})"
        if function.results:
            text += " -> " + ", ".join(type.name for type in function.results)
        traits = [trait for trait in TRAITS if getattr(function, trait)]
        traits += _passing(function.passing) if function.passing else []
        self.lines.append(text + _bracketed(["internal"] * (not function.exported) + traits))
        self.region(function.body, "")
        return "\n".join(self.lines) + "\n"

    def region(self, region: Region, indent: str) -> None:
        self.lines[-1] += " {"
        for op in region.ops:
            self.operation(op, indent + "  ")
        self.lines.append(indent + "}")

    def operation(self, op: Op, indent: str) -> None:
        words = [self.definitions(op.results), "="] if op.results else []
        words.append(op.code.name)
        if op.code in (ops.LOOP, ops.BLOCK, ops.JUMP):
            target = op.attr if op.code is ops.JUMP else op
            words.append(self.labels.setdefault(target, f"^{len(self.labels)}"))
        if op.operands:
            words.append(", ".join(map(self.value, op.operands)))
        notes = self.attribute(op) + [str(flag.name).lower() for flag in op.flags]
        self.lines.append(indent + " ".join(words) + _bracketed(notes))
        for position, region in enumerate(op.regions):
            self.lines[-1] += " else" * (position > 0)
            if region.params:
                self.lines[-1] += f" ({self.definitions(region.params)})"
            self.region(region, indent)

    def attribute(self, op: Op) -> list[str]:
        attr = op.attr
        if attr is None or op.code is ops.JUMP:
            return []
        if isinstance(attr, Passing):
            return _passing(attr)
        if not isinstance(attr, (Access, Loop, Site)):
            return [attr if op.code is ops.MATH else _setting(attr)]
        given = ((f.name, getattr(attr, f.name), f.default) for f in fields(attr))
        return [
            name if setting is True else f"{name}={_setting(setting)}"
            for name, setting, default in given
            if setting != default and name != "location"
        ]

    def definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.value(value)}: {value.type}" for value in values)

    def value(self, value: Value) -> str:
        if isinstance(value, Constant):
            return _constant(value)
        if isinstance(value, Symbol):
            return "@" + _name(value.name)
        if isinstance(value, Table):
            return self.tables.setdefault(value, f"${len(self.tables)}")
        return self.names.setdefault(value, f"%{len(self.names)}")


def _passing(passing: Passing) -> list[str]:
    roles = " ".join(str(role.name).lower() for role in passing.roles)
    return [f'roles="{roles}"'] + ["returns_twice"] * passing.returns_twice


def _bracketed(notes: list[str]) -> str:
    return f" [{', '.join(notes)}]" if notes else ""


def _setting(setting: object) -> str:
    if isinstance(setting, tuple):
        return f"<{' '.join(map(str, setting))}>"
    return _quoted(setting) if isinstance(setting, str) else str(setting)
