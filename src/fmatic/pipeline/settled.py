"""What a report or an export must know of code that may have been tuned."""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.pipeline.options import Options


class Settled:
    """The options under which the code runs, with the schedule that won, and what tuning found."""

    def __init__(self, options: Options, findings: Sequence[str] = ()) -> None:
        self.options = options
        self.findings = findings
