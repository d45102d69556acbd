"""The report as HTML. It has no script and fetches nothing, and the template escapes all text."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from fmatic.report import wording
from fmatic.report.listing import Listing
from fmatic.report.prediction import Part
from fmatic.report.roofline import Roofline

if TYPE_CHECKING:
    from fmatic.report.report import Report

_FAINT = 0.01  # of a part's cycles, under which a resource gets no bar


def render(report: Report, *, whole: bool) -> str:
    """A document, or if not `whole`, one element that can stand in a notebook beside others."""
    prediction = report.prediction
    charted = (
        prediction and (prediction.footprint or prediction.census.moved) and report.share_of_peak
    )
    page = _template().render(
        whole=whole,
        report=report,
        listing=Listing(prediction) if prediction else None,
        roofline=Roofline(prediction) if prediction and charted else None,
        pressure=_pressure,
    )
    return page.encode(errors="replace").decode()  # a file's name may not be valid Unicode


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("fmatic.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=wording.figure, percent=wording.percent)
    return environment.get_template("page.html")


def _pressure(part: Part) -> list[tuple[str, float]]:
    """The share of the part's cycles for which each resource is busy, largest first."""
    shares: dict[str, float] = {}
    for name in sorted(part.bounds, key=part.bounds.__getitem__, reverse=True):
        if part.bounds[name] > _FAINT * part.cycles:
            words = wording.bound_words(name).removeprefix("the ").removeprefix("a ")
            shares.setdefault(words, part.bounds[name] / part.cycles)
    return [*shares.items()]
