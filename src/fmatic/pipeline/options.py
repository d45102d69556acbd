"""What a caller may choose about one run of the compiler."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from fmatic.ir.records import record
from fmatic.ir.signature import Signature

if TYPE_CHECKING:
    from fmatic.plan.schedule.script import Chooser


POLL = "fmatic.poll"  # the runtime's


@record
class Options:
    skip: tuple[str, ...] = ()  # names of passes
    print_after: tuple[str, ...] = ()
    verify: bool = False  # the IR after each pass, and each register allocation
    threaded: Signature | None = None  # by which Python calls code that may use threads
    poll: str | None = None  # the function that long loops call now and then, to be stopped
    schedule: str | Chooser = ""  # steps for the planner; it chooses for nests that have none
    tune: bool = False  # code that runs here is first timed under several schedules


_default: ContextVar[Options | None] = ContextVar("options", default=None)


def default_options() -> Options:
    """For calls that have no way to state any, such as `einsum`."""
    return _default.get() or Options(
        verify=os.environ.get("FMATIC_VERIFY") == "1", tune=os.environ.get("FMATIC_TUNE") == "1"
    )


@contextmanager
def by_default(options: Options) -> Iterator[None]:
    token = _default.set(options)
    try:
        yield
    finally:
        _default.reset(token)
