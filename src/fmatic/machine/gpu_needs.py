"""Runs a launch's `need`, for the runtime and the model alike."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, repeat

from fmatic.ir.core import Module
from fmatic.ir.interpret import interpret
from fmatic.machine.gpu import Launch, Need


def need_for(launch: Launch, words: Sequence[int]) -> Need:
    """`words` has each parameter's bits. Pointers are never read, and may be missing at the end."""
    function = launch.need
    pairs = zip(function.params, chain(words, repeat(0)), strict=False)
    arguments = [0 if param.type.is_float else word for param, word in pairs]
    return Need(interpret(Module({function.name: function}), function.name, *arguments))
