"""Routes for code that uses memory under a lock, as that of a random generator."""

from __future__ import annotations

from collections.abc import Sequence

from fmatic.ir.guarded import holding, is_guarded
from fmatic.runtime.entry.routing import Writer
from fmatic.runtime.entry.sources import Call, Source


class LockingWriter(Writer):
    def take_ownership(self, call: Call, sources: Sequence[Source | None]) -> None:
        """A route drops what it owns however the call ends, and that releases the locks."""
        super().take_ownership(call, sources)
        guarded = [index for index, value in enumerate(self.values) if is_guarded(value)]
        self.route.call(holding, [self.objects[index] for index in guarded])
