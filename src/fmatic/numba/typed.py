"""Numba's typed list, as an argument. A compiled function can read it, and cannot change it."""

from typing import Any


class List(list[Any]):
    @classmethod
    def empty_list(cls, item_type: object, allocated: int = 0) -> "List":
        return cls()


def __getattr__(name: str) -> Any:
    if name == "Dict":
        raise ImportError("fmatic.numba has no `typed.Dict`: use arrays", name=__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
