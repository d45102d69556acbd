"""What this core can do at best, measured with loops written in fmatic's own IR."""

import ctypes
import time
from functools import cache, partial

import numpy as np

from fmatic.cli.timing import best_times
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Access, Function, Module, Region, constant
from fmatic.ir.types import F64, I64, PTR, vector
from fmatic.pipeline import driver
from fmatic.runtime.platform.host import host_target
from fmatic.runtime.platform.pages import Executable

CHAINS = 12  # more than latency times ports on every CPU, and fewer than its registers
STEPS = 1000
UNROLL = 4
ADDITIONS = 64  # in one step of the clock's chain
CLOCK_CYCLES = STEPS * ADDITIONS


def aligned_ones(size):
    """`size` bytes of float64 that start on a cache line."""
    spare = np.ones(size // 8 + 8)
    return spare[-spare.ctypes.data % 64 // 8 :][: size // 8]


def vector_loop(write_body, array, target):
    """A repeater for `write_body(builder, pointer, vector_type)`, which is compiled as written."""
    body = Region([I64, PTR])
    builder, (times, pointer) = Builder(body), body.params
    with builder.inside(builder.for_(times).regions[0]):
        write_body(builder, pointer, vector(F64, target.vector_sizes[-1] // 8))
    builder.return_()
    code = Executable(driver.emit(Module({"probe": Function("probe", body)}), target))
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)

    def repeat(times):
        function, address = prototype(code.address("probe")), array.ctypes.data
        start = time.perf_counter()
        function(times, address)
        return time.perf_counter() - start

    return repeat


@cache
def clock():
    """A repeater for `CLOCK_CYCLES` integer additions, each of which waits for the one before."""

    def step(builder, pair):
        for _ in range(ADDITIONS):  # of two registers, since some CPUs add a constant for free
            pair = [pair[1], builder.apply(ops.ADD, *pair)]
        return pair

    def chain(builder, pointer, type):
        starts = [builder.load(I64, pointer, offset) for offset in (0, 8)]
        builder.store(pointer, builder.counted(STEPS, starts, lambda _, x: step(builder, x))[1])

    return vector_loop(chain, aligned_ones(64), host_target())


@cache
def peak_flops():
    """In float64, a second. float32 has twice as many."""

    def chains(builder, pointer, type):
        zero = builder.apply(ops.FSUB, *[builder.load(type, pointer)] * 2)
        starts = [builder.load(type, pointer, n * type.size) for n in range(CHAINS)]
        totals = builder.counted(
            STEPS, starts, lambda _, sums: [builder.apply(ops.FMA, zero, zero, s) for s in sums]
        )
        for n, total in enumerate(totals):
            builder.store(pointer, total, n * type.size)

    target = host_target()
    seconds = best_times({"": vector_loop(chains, aligned_ones(4096), target)}, 0.5)[""]
    return 2 * STEPS * CHAINS * target.vector_sizes[-1] // 8 / seconds


@cache
def bandwidth(footprint):
    """Bytes a second at best, reading three arrays or adding two of them into the third."""
    size = footprint // 3 // 4096 * 4096 + 1024  # so that the three fall in different cache sets

    def add(streaming, builder, pointer, type):
        with builder.inside(builder.for_(size // (UNROLL * type.size)).regions[0]) as (index,):
            at = builder.element(pointer, [(index, UNROLL * type.size)])
            for offset in range(0, UNROLL * type.size, type.size):
                terms = (builder.load(type, at, offset + array * size) for array in (0, 1))
                total = builder.apply(ops.FADD, *terms)
                builder.op(
                    ops.STORE, (at, total), (), Access(offset + 2 * size, streaming=streaming)
                )

    def read(builder, pointer, type):
        def step(index, sums):
            at = builder.element(pointer, [(index, UNROLL * type.size)])
            offsets = [n * type.size + array * size for array in range(3) for n in range(UNROLL)]
            loads = [builder.load(type, at, offset) for offset in offsets]
            return [builder.apply(ops.FMA, x, zero, s) for x, s in zip(loads, sums, strict=True)]

        zero = constant(type, 0)
        sums = builder.counted(size // (UNROLL * type.size), [zero] * 3 * UNROLL, step)
        for n, total in enumerate(sums):
            builder.store(pointer, total, n * type.size)

    array = aligned_ones(3 * size)
    bodies = {"add": partial(add, False), "stream": partial(add, True), "read": read}
    sides = {name: vector_loop(body, array, host_target()) for name, body in bodies.items()}
    return 3 * size / min(best_times(sides).values())
