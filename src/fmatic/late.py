"""The one place where a module is imported late, so that a program loads only what it uses.

if TYPE_CHECKING:
    from fmatic.report import page
else:
    page = Late("fmatic.report.page")
"""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any

_loaded: dict[str, ModuleType] = {}


def module(name: str) -> ModuleType:
    if name not in _loaded:
        _loaded[name] = import_module(name)
    return _loaded[name]


def load(home: str) -> Any:
    """`home` is a place below the package, as `module:name`."""
    path, _, name = home.partition(":")
    return getattr(module(f"fmatic.{path}"), name)


class Late:
    """Stands for a module, which is imported when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(module(self._name), attribute)
