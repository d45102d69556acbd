"""Small dispatchers for testing the runtime apart from any front end."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from fmatic.ir import ops
from fmatic.ir.core import Module
from fmatic.ir.parameters import Parameters
from fmatic.ir.parser import parse_program
from fmatic.ir.signature import Argument, Program, Signature, dense
from fmatic.pipeline.options import default_options
from fmatic.runtime.entry.dispatch import Dispatcher
from fmatic.runtime.jit.specialisation import Specialisation
from fmatic.runtime.platform.host import host_target


def specialised(program, **answering):
    return Specialisation(program, host_target(), default_options(), **answering)


def sum_program(layout, order=None):
    """Adds the first two arrays, into the third or else into a result with axes in `order`."""
    x, y, *out = layout.types
    shape = x.shape
    result = out[0] if out else dense(x.element, shape, order or range(len(shape)))
    values = (Argument("x", x), Argument("y", y), Argument("out", result, written=bool(out)))
    signature = Signature("add", values, ()) if out else Signature("add", values[:2], values[2:])
    parameters = Parameters(signature, layout.estimates)
    builder, part = parameters.builder, x.element.part
    pointers = parameters.function.params[:3]
    parameters.function.noalias = set(pointers)
    with parameters.over_batch(shape, [(t, len(t.shape)) for t in (x, y, result)]) as terms:
        a, b, c = (builder.element(*pair) for pair in zip(pointers, terms, strict=True))
        code = ops.FADD if part.is_float else ops.ADD
        builder.store(c, builder.apply(code, builder.load(part, a), builder.load(part, b)))
    builder.return_()
    return Program(Module({"add": parameters.function}), signature)


class Adder(Dispatcher):
    """`add(x, y, out=None)`, which counts its compiles and its visits to Python."""

    def __init__(self, order=None):
        super().__init__()
        self.order = order
        self.watches = []
        self.visits = self.compiles = 0

    def __call__(self, /, *args, **kwargs):
        self.visits += 1
        sources = [0, 1, *(["out"] if "out" in kwargs else [])]
        arrays = [*args[:2], *([kwargs["out"]] if "out" in kwargs else [])]
        if any(np.may_share_memory(out, x) for out in arrays[2:] for x in arrays[:2]):
            return np.add(*arrays)
        layout = self.describe(arrays, loose=[{0}] * len(arrays))

        def build():
            self.compiles += 1
            return specialised(sum_program(layout, self.order), returns=2)

        code = self.specialise(layout.key, build)
        return self.run(code, args, kwargs, sources, layout.conditions, self.watches)


class Fixed(Dispatcher):
    """One program, given as text or as it is, with its arguments from `sources`."""

    def __init__(self, program, sources=None, **options):
        super().__init__()
        program = parse_program(program) if isinstance(program, str) else program
        self.code = specialised(program, **options)
        self.sources = sources or range(len(program.signature.arguments))
        self.visits = 0

    def __call__(self, /, *args, **kwargs):
        self.visits += 1
        return self.run(self.code, args, kwargs, self.sources)


def warmed(function, *args, **kwargs):
    """The answer of a call that the entry served, once Python has served it twice."""
    for _ in range(2):
        function(*args, **kwargs)
    visits = function.visits
    answer = function(*args, **kwargs)
    assert function.visits == visits, "the call went through Python"
    return answer


def in_new_process(script, **environment):
    """What a script prints. It must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env=os.environ | environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
