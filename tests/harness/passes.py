"""Runs passes on IR text, and looks at what they leave."""

from collections import Counter

from fmatic.ir.parser import parse_module
from fmatic.ir.verify import verify


def after(text, *passes):
    """The module of `text` once each pass has run on each function, verified at every step."""
    module = parse_module(text)
    for run in passes:
        for function in module.functions.values():
            run(function)
        verify(module)
    return module


def opcodes(module, name="f"):
    """How often each operation occurs in a function."""
    return Counter(op.code.name for op in module.functions[name].body.walk())
