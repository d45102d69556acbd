"""The parts of iced-x86 that encoding needs.

Its package imports some forty tables of constants, for a twentieth of the time to a first result.
So these three modules are loaded alone, under the names by which the package would find them.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["Code", "Encoder", "Instruction", "MemoryOperand", "Register"]

_PACKAGE = "iced_x86"


def _alone(name: str) -> ModuleType:
    name = f"{_PACKAGE}.{name}"
    if _PACKAGE not in sys.modules and name not in sys.modules:
        package = find_spec(_PACKAGE)
        spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
        if spec and spec.loader:
            module = module_from_spec(spec)
            spec.loader.exec_module(module)
            return sys.modules.setdefault(name, module)
    import_module(_PACKAGE)
    return import_module(name)


if TYPE_CHECKING:
    from iced_x86 import Code, Encoder, Instruction, MemoryOperand, Register
else:
    Code, Register, _core = map(_alone, ("Code", "Register", "_iced_x86_py"))
    Encoder, Instruction, MemoryOperand = _core.Encoder, _core.Instruction, _core.MemoryOperand
