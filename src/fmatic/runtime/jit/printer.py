"""Python's side of a kernel's `print`: it builds the values from steps, on a stack of lists.

A step is a tuple in Python's syntax, and comes with a buffer for its numbers.
"""

from __future__ import annotations

import ast
import ctypes
import threading
from collections import namedtuple
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from fmatic.ir.signature import Element
from fmatic.runtime.arrays import dtype_of


class _State(threading.local):
    def __init__(self) -> None:
        self.open: list[list[Any]] = []
        self.error: BaseException | None = None


_state = _State()


class _Shown:
    """Stands for an object that was compiled in."""

    def __init__(self, text: str, spelt: str) -> None:
        self.text, self.spelt = text, spelt

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.spelt


@lru_cache(maxsize=1024)
def _parsed(text: bytes) -> Any:
    return ast.literal_eval(text.decode())


def _elements(address: int, name: str, shape: list[int]) -> Any:
    dtype = dtype_of(Element[name])
    return np.frombuffer(ctypes.string_at(address, prod(shape) * dtype.itemsize), dtype).reshape(
        shape
    )


def _value(step: tuple[Any, ...], numbers: int) -> object:
    match step:
        case "number", name, is_weak:
            number = _elements(numbers, name, [])[()]
            return number.item() if is_weak else number
        case "array", name, rank:
            address, *shape = _elements(numbers, "i64", [1 + rank]).tolist()
            return _elements(address, name, shape)
        case "constant", value:
            return value
        case "object", text, spelt:
            return _Shown(text, spelt)
        case "format", template:
            return template.format(*_state.open.pop())
        case "tuple", name, fields:
            items = _state.open.pop()
            return namedtuple(name, fields, rename=True)(*items) if fields else tuple(items)
    makers: dict[str, Any] = {"join": "".join, "list": list, "set": set}
    return makers[step[0]](_state.open.pop())


def _take(text: bytes, buffer: int) -> None:
    try:
        match _parsed(text):
            case ("begin",):
                _state.open, _state.error = [], None
            case ("open",):
                _state.open.append([])
            case ("print",):
                sep, end, flush, *values = _state.open.pop()
                print(*values, sep=sep, end=end, flush=flush)
            case step:
                value = _value(step, buffer + 8)
                _state.open[-1].append(value)
        ctypes.c_int64.from_address(buffer).value = 1
    except BaseException as error:  # ctypes would only report it
        _state.error = error


def failure() -> BaseException:
    """What stopped this thread's last `print`. Only Ctrl-C can come before `_take` catches."""
    error, _state.error = _state.error, None
    return error or KeyboardInterrupt()


_callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)(_take)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_callback))  # a thread may outlive this module
ADDRESS = ctypes.cast(_callback, ctypes.c_void_p).value or 0
