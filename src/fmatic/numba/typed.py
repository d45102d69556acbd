"""Numba's typed list. A compiled function can change one of numbers or of tuples of numbers."""

from typing import Any


class List(list[Any]):
    item_type: object = None  # one of Numba's types, or an example

    @classmethod
    def empty_list(cls, item_type: object, allocated: int = 0) -> "List":
        made = cls()
        made.item_type = item_type
        return made


def __getattr__(name: str) -> Any:
    if name == "Dict":
        raise ImportError("fmatic.numba has no `typed.Dict`: use arrays", name=__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
