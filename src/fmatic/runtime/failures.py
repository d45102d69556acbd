"""The exceptions that failed checks stand for."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence

from numpy.linalg import LinAlgError

from fmatic.ir.core import Site


class Trap(RuntimeError):
    """A WebAssembly trap: the specification's message, and the instruction's byte offset."""

    __module__ = "fmatic"

    def __init__(self, kind: str, offset: int | None = None) -> None:
        super().__init__(kind, offset)
        self.kind = kind
        self.offset = offset

    def __str__(self) -> str:
        return self.kind if self.offset is None else f"{self.kind} (at offset {self.offset:#x})"


Errors = Mapping[str, type[BaseException]]  # by name, the classes that are not built in


def raise_failure(sites: Sequence[Site], errors: Errors, status: int) -> None:
    """Raises what a function's status stands for, if anything."""
    if status:
        raise _exception(sites[status - 1], errors)


def _exception(site: Site, errors: Errors) -> BaseException:
    place = site.location
    if site.error == "Trap":
        return Trap(site.message, place.offset if place else None)
    if site.error == "LinAlgError":
        errors = {site.error: LinAlgError, **errors}
    kind = errors.get(site.error) or getattr(builtins, site.error, RuntimeError)
    error: BaseException = kind(site.message) if site.message else kind()
    if place:
        error.add_note(f"{place}: {place.text.strip()}".rstrip(": "))
    return error
