"""What the compiler decided and why, collected only while someone wants an explanation."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fmatic.ir import records
from fmatic.ir.errors import Location


@records.record
class Remark:
    """Subclass it where a report needs figures as well as words."""

    topic: str  # "plan", "fusion", "folding", "registers", "widening", "threads"
    text: str
    location: Location | None = None


_collected: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)


def wanted() -> bool:
    """Ask before spending time on a remark's words."""
    return _collected.get() is not None


def record(remark: Remark) -> None:
    collected = _collected.get()
    if collected is not None:
        collected.append(remark)


@contextmanager
def collecting() -> Iterator[list[Remark]]:
    collected: list[Remark] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
