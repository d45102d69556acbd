"""The exceptions that failed checks stand for."""

from __future__ import annotations

import builtins
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from fmatic.ir.core import FLAGGED, PRINT, Site
from fmatic.late import load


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

# For each file, what `warnings` keeps so as to show a warning only once by default.
_warned: dict[str, dict[Any, int]] = defaultdict(dict)


def raise_failure(sites: Sequence[Site], errors: Errors, status: int, *numbers: int) -> None:
    """Raises what a function's status stands for, if anything. A warning is only issued."""
    if not status:
        return
    site = sites[status - 1]
    if site.is_warning:
        _warn(site)
        return
    raise _exception(replace(site, message=site.message + site.detail.format(*numbers)), errors)


def _warn(site: Site) -> None:
    """As NumPy would at the same line, under the same `np.errstate`."""
    event = next(name for name, words in FLAGGED.items() if site.message.startswith(words))
    way, place = dict(np.geterr())[event], site.location
    if way == "raise":
        raise _exception(replace(site, error="FloatingPointError"), {})
    if way != "ignore" and place:
        warnings.warn_explicit(
            site.message, RuntimeWarning, place.file, place.line, registry=_warned[place.file]
        )


def _exception(site: Site, errors: Errors) -> BaseException:
    place = site.location
    if site.error == PRINT:
        failure: BaseException = load("runtime.jit.printer:failure")()
        return failure
    if site.error == "Trap":
        return Trap(site.message, place.offset if place else None)
    if site.error == "LinAlgError":
        errors = {site.error: LinAlgError, **errors}
    kind = errors.get(site.error) or getattr(builtins, site.error, RuntimeError)
    error: BaseException = kind(site.message) if site.message else kind()
    if place:
        error.add_note(f"{place}: {place.text.strip()}".rstrip(": "))
    return error
