"""The pool of threads, in fmatic's own IR. `opt.loops.outlining` says what it is asked to do.

A caller that finds the pool free offers its job to the workers, through a semaphore, and works on
it too. It takes back the offers that nobody has picked up, so it never waits for a thread that
has not started. A caller that finds the pool busy does its own job alone.

A semaphore is a count, which is negative while threads sleep, and one of the system's for them to
sleep on. So threads that are kept busy never enter the kernel, on any system.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from fmatic.ir import ops
from fmatic.ir.core import Access, Module, Symbol, Value, constant, i64
from fmatic.ir.types import BOOL, I32, I64, PTR
from fmatic.pipeline.options import POLL
from fmatic.runtime.cbuilder import CBuilder
from fmatic.runtime.threads.interrupts import note_pool_caller

ENTRY, STATE = "fmatic.parallel", "fmatic.pool"

# Offsets in the pool's state, each group on a cache line of its own.
THREADS, WORKERS, CALLERS, JOB = 0, 8, 16, 24
OFFERED, FINISHED = 64, 128  # semaphores
STATE_SIZE = 192
HANDLE = 8  # in a semaphore, after its count

# Offsets in a job.
_CHUNK, _CONTEXT, _COUNT, _STEP, _STATUS, _NEXT, _FLOAT_MODES = 0, 8, 16, 24, 32, 64, 128
_FAILED_START, _TICKETS, _SERVED = 40, 48, 56
_JOB_SIZE = 256

_CHUNKS_EACH = 4  # for a thread: more would even out the load, but cut rows and tiles short
_TILE = 48  # iterations, which the usual register tiles and lane counts divide
_SPINS = 150_000  # looks before sleeping: some tens of microseconds, about the cost of waking

_TRUE, _FALSE = constant(BOOL, True), constant(BOOL, False)
_WORK, _WORKER = "fmatic.work", "fmatic.worker"


def pool_module() -> Module:
    module = Module()
    _parallel(CBuilder(module, ENTRY, [PTR, PTR, I64, PTR]))
    _work(CBuilder(module, _WORK, [PTR]))
    _worker(CBuilder(module, _WORKER, [PTR], PTR))
    return module


def _state(b: CBuilder, offset: int) -> Value:
    return b.offset(Symbol(STATE), offset)


def _divided_up(b: CBuilder, value: Value, divisor: Value | int) -> Value:
    return b.integer(ops.UDIV, b.add(value, b.sub(divisor, 1)), divisor)


def _step(b: CBuilder, count: Value) -> Value:
    """The iterations in a chunk: whole tiles where there are enough, and all for a lone thread."""
    threads = b.load(I64, _state(b, THREADS))
    share = _divided_up(b, count, b.mul(b.integer(ops.SMAX, threads, 1), _CHUNKS_EACH))
    tiles = b.mul(_divided_up(b, share, _TILE), _TILE)
    step = b.apply(ops.SELECT, b.integer(ops.SLT, share, 2 * _TILE), share, tiles)
    return b.apply(ops.SELECT, b.integer(ops.SLE, threads, 1), count, step)


def _parallel(b: CBuilder) -> None:
    chunk, context, count, status = b.params
    b.store(status, constant(I32, 0))
    b.return_if(b.integer(ops.SLE, count, 0))
    job, step = b.buffer(_JOB_SIZE), _step(b, count)
    fields = {_CHUNK: chunk, _CONTEXT: context, _COUNT: count, _STEP: step, _FAILED_START: count}
    fields |= dict.fromkeys((_STATUS, _NEXT, _TICKETS, _SERVED), i64(0))
    for offset, value in fields.items():
        b.store(job, value, offset)
    callers = _state(b, CALLERS)
    shared = b.if_(b.equal(b.apply(ops.ATOMIC_ADD, callers, i64(1)), 0))
    with b.inside(shared.regions[0]):
        threads = b.integer(ops.SMIN, b.load(I64, _state(b, THREADS)), _divided_up(b, count, step))
        _share(b, job, b.sub(threads, 1))
        b.apply(ops.ATOMIC_ADD, callers, i64(-1))
    with b.inside(shared.regions[1]):
        b.apply(ops.ATOMIC_ADD, callers, i64(-1))
        b.do(_WORK, job)
    b.store(status, b.load(I32, job, _STATUS))
    b.return_()


def _share(b: CBuilder, job: Value, helpers: Value) -> None:
    workers, thread = _state(b, WORKERS), b.buffer(8)
    b.do("fegetenv", b.offset(job, _FLOAT_MODES))
    b.store(_state(b, JOB), job)
    note_pool_caller(b)
    with b.inside(b.for_(helpers).regions[0]):
        _post(b, _state(b, OFFERED))
    with (
        b.inside(b.for_(b.sub(helpers, b.load(I64, workers))).regions[0]),
        b.when(b.succeeds("start_thread", Symbol(_WORKER), thread)),
    ):
        b.store(workers, b.add(b.load(I64, workers), 1))
    b.do(_WORK, job)

    def take_back(_: Value, taken: Sequence[Value]) -> list[Value]:
        unwanted = _take_back(b, _state(b, OFFERED))
        return [b.sub(taken[0], b.convert(ops.ZEXT, unwanted, I64))]

    (taken,) = b.counted(helpers, [helpers], take_back)

    def sleep(semaphore: Value) -> Value:
        b.do(POLL)  # for the workers to learn of Ctrl-C
        return b.waits_briefly(semaphore)

    with b.inside(b.for_(taken).regions[0]):
        _wait(b, _state(b, FINISHED), sleep)


def _work(b: CBuilder) -> None:
    """Runs a job's chunks until none is left."""
    (job,) = b.params
    status = b.buffer(8)
    loop = b.loop()
    with b.inside(loop.regions[0]):
        step = b.load(I64, job, _STEP)
        start = b.apply(ops.ATOMIC_ADD, b.offset(job, _NEXT), step)
        left = b.sub(b.load(I64, job, _COUNT), start)
        b.return_if(b.integer(ops.SLE, left, 0))
        b.store(status, constant(I32, 0))
        bounds = start, b.integer(ops.SMIN, left, step)
        b.call(b.load(PTR, job, _CHUNK), [b.load(PTR, job, _CONTEXT), *bounds, status])
        with b.when(b.differs(b.load(I32, status), 0)):
            _fail(b, job, start, b.load(I32, status))
        b.jump(loop)
    b.op(ops.UNREACHABLE)


def _fail(b: CBuilder, job: Value, start: Value, status: Value) -> None:
    """Drops the chunks that are left, and keeps the earliest one's status, under a ticket lock."""
    b.apply(ops.ATOMIC_ADD, b.offset(job, _NEXT), b.load(I64, job, _COUNT))
    ticket, served = (
        b.apply(ops.ATOMIC_ADD, b.offset(job, _TICKETS), i64(1)),
        b.offset(job, _SERVED),
    )
    waiting = b.loop()
    with b.inside(waiting.regions[0]):
        with b.when(b.differs(b.apply(ops.ATOMIC_ADD, served, i64(0)), ticket)):
            b.system("yield")
            b.jump(waiting)
        b.yield_()
    with b.when(b.integer(ops.SLT, start, b.load(I64, job, _FAILED_START))):
        b.store(job, start, _FAILED_START)
        b.store(job, status, _STATUS)
    b.apply(ops.ATOMIC_ADD, served, i64(1))


def _count(b: CBuilder, semaphore: Value, change: int) -> Value:
    """Gives the count from before the change."""
    return b.apply(ops.ATOMIC_ADD, semaphore, i64(change))


def _post(b: CBuilder, semaphore: Value) -> None:
    with b.when(b.integer(ops.SLT, _count(b, semaphore, 1), 0)):
        b.system("post", b.load(I64, semaphore, HANDLE))


def _take_back(b: CBuilder, semaphore: Value) -> Value:
    """Whether a post was undone. Only the one thread that posts may do this."""
    undone = b.block([BOOL])
    with b.inside(undone.regions[0]):
        b.leave_if(b.integer(ops.SLT, 0, _count(b, semaphore, -1)), undone, _TRUE)
        # A sleeper that has not woken yet sleeps on, and is counted again.
        b.leave_if(b.succeeds("try_wait", b.load(I64, semaphore, HANDLE)), undone, _TRUE)
        _count(b, semaphore, 1)
        b.yield_(_FALSE)
    return undone.result


def _wait(b: CBuilder, semaphore: Value, sleep: Callable[[Value], Value]) -> None:
    """Takes a semaphore. `sleep` tries the system's, and fails at a signal or after a time."""
    spinning = b.block()
    with b.inside(spinning.regions[0]), b.inside(b.for_(_SPINS).regions[0]):
        count = b.op(ops.LOAD, (semaphore,), (I64,), Access(volatile=True)).result
        b.leave_if(b.integer(ops.SLT, 0, count), spinning)
    with b.when(b.integer(ops.SLE, _count(b, semaphore, -1), 0)):
        loop = b.loop()
        with b.inside(loop.regions[0]):
            b.leave_if(b.equal(sleep(b.load(I64, semaphore, HANDLE)), _FALSE), loop)
            b.yield_()


def _worker(b: CBuilder) -> None:
    loop = b.loop()
    with b.inside(loop.regions[0]):
        _wait(b, _state(b, OFFERED), partial(b.succeeds, "wait"))
        job = b.load(PTR, _state(b, JOB))
        b.do("fesetenv", b.offset(job, _FLOAT_MODES))
        b.do(_WORK, job)
        _post(b, _state(b, FINISHED))
        b.jump(loop)
    b.op(ops.UNREACHABLE)
