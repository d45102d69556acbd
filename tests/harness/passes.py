"""Runs passes on IR text, and looks at what they leave."""

from collections import Counter
from dataclasses import replace

from fmatic.ir.core import Module
from fmatic.ir.parser import parse_module
from fmatic.ir.verify import verify
from fmatic.pipeline import driver, passes
from fmatic.pipeline.options import by_default, default_options
from fmatic.targets import lookup


def with_options(**choices):
    """A context in which whatever is compiled has these options."""
    return by_default(replace(default_options(), **choices))


def prepare_nests(function):
    driver.run_passes([passes.NESTS], Module({function.name: function}), lookup("avx512"))


def after(text, *steps):
    """The module of `text` once each pass has run on each function, verified at every step."""
    module = parse_module(text)
    for run in steps:
        for function in module.functions.values():
            run(function)
        verify(module)
    return module


def opcodes(module, name="f"):
    """How often each operation occurs in a function."""
    return Counter(op.code.name for op in module.functions[name].body.walk())
