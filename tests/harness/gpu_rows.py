"""The rows of the GPU's benchmark, compiled as a call would compile them."""

from functools import cache, partial

import ml_dtypes  # noqa: F401
import numpy as np

import fmatic as fm
from benchmarks.gpu_jobs import JOBS
from fmatic import targets
from fmatic.api.call.gpu import Gpu
from fmatic.api.compiled import Compiled
from fmatic.ir.signature import ArrayType
from fmatic.runtime.arrays import type_of
from fmatic.runtime.entry.sources import Call
from fmatic.runtime.jit.binding import bind_sizes


def compiled_row(row, target):
    call = row.build(1 << 20).fmatic()
    source, *arrays = call.args if call.function is fm.einsum else (call.function, *call.args)
    batch, types = len(call.kwargs["out"]), list(map(type_of, arrays))
    types = [
        ArrayType(t.element, tuple("n" if n == batch else n for n in t.shape[:1]) + t.shape[1:])
        for t in types
    ]
    return fm.compile(source, *types, target=target)


def arrays_of(job):
    """They take no memory until they are written."""
    return [np.empty(shape, x if isinstance(x, str) else x[0]) for x, shape in job.arrays]


def compiled_call(function, *args):
    """The code, and the values of its named sizes."""
    target = targets.lookup("sm_90")
    compiled = Compiled(Gpu(function, target).decided(Call(args, {})).routine.program, target)
    arrays = [x for x in args if isinstance(x, np.ndarray)]
    return compiled, bind_sizes([*zip(compiled.signature.arguments, arrays, strict=True)])


@cache
def compiled_job(name):
    job = next(job for job in JOBS if job.name == name)
    ours, head = (job.ours.func, job.ours.args) if isinstance(job.ours, partial) else (job.ours, ())
    return compiled_call(ours, *head, *arrays_of(job))
