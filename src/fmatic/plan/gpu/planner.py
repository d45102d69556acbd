"""Turns a function into kernels, or says which dependence prevents that."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fmatic.analysis.dependence import Dependences, is_buffer
from fmatic.analysis.independence import obstacle
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops, remarks
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Op, Region, Site, Value, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Size, product
from fmatic.ir.types import I32, PTR
from fmatic.machine.gpu import DevicePlan, Kernel, Launch
from fmatic.plan.gpu.expand import (
    Grid,
    Tiles,
    by_stride,
    expand_alone,
    expand_points,
    points_per_thread,
)
from fmatic.plan.gpu.sizes import ceiling, size_of
from fmatic.plan.gpu.steps import Round, Step, Steps
from fmatic.plan.gpu.sums import spread_sums
from fmatic.plan.gpu.tiling import Tiling, choose_tiling
from fmatic.plan.gpu.writer import SHARED_WORD, Writer, unrolled_size

_THREADS = 256
_MOST_KERNELS = 64
_MOST_SERIAL = 4096  # operations of a loop that is left to one thread


def plan_kernels(function: Function) -> DevicePlan:
    """Uses up `function`."""
    _store_results(function)
    spread_sums(function)
    planner = _Planner(function)
    kernels = list(map(planner.kernel, planner.rounds))
    for kernel in kernels if not planner.sites else ():
        body = kernel.function.body
        body.params = tuple(param for param in body.params if param is not planner.status)
    return DevicePlan(function, kernels, tuple(planner.scratch.values()), tuple(planner.sites))


def _store_results(function: Function) -> None:
    """A kernel returns nothing, so each result gets a pointer."""
    pointers = tuple(Value(PTR) for _ in function.results)
    regions = [function.body, *(region for op in function.body.walk() for region in op.regions)]
    for region in regions:
        if region.ops[-1].code is ops.RETURN:
            builder, values = Builder(region), region.ops.pop().operands
            for pointer, value in zip(pointers, values, strict=True):
                builder.store(pointer, value)
            builder.return_()
    function.body.params += pointers
    function.noalias.update(pointers)
    function.results = ()


def _refuse_misaligned(analysis: Dependences) -> None:
    """A GPU traps on such an access. A stride known only at run time is the caller's to check."""
    for footprint in analysis.footprints(analysis.function.body.walk()):
        size, distance = footprint.type.element.size, footprint.distance
        odd = [term for term, coefficient in distance.terms.items() if coefficient % size]
        is_known = all(value in analysis.nesting.loops for term in odd for value in term)
        if is_known and (odd or distance.offset % size):
            raise CompileError(
                f"on a GPU, an access of {size} bytes must be aligned to its size",
                footprint.op.location,
            )


class _Planner:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.analysis = Dependences(function)
        _refuse_misaligned(self.analysis)
        steps = Steps(function.body, self.analysis, lambda loop: True)
        self.rounds = steps.rounds or [[Step((), (), ())]]
        if len(self.rounds) > _MOST_KERNELS:
            raise CompileError(
                f"`{function.name}` would take {len(self.rounds)} launches on a GPU, and the limit "
                f"is {_MOST_KERNELS}"
            )
        self.scratch = {op.result: self._scratch_size(op) for op in steps.buffers}
        self.status = Value(PTR)
        self.sites: list[Site] = []

    def kernel(self, steps: Round) -> Kernel:
        source, first = self.function, steps[0]
        is_hot = bool(first.band) and not first.band[0].attr.cold
        tiling = choose_tiling(first.band, self.analysis) if is_hot else None
        threads = tiling.threads if tiling else _THREADS if any(s.band for s in steps) else 1
        grid = Grid(Value(I32), Value(I32), Value(I32), threads)
        given = [*source.params, *self.scratch]
        body = Region(value.type for value in given)
        writer = Writer(body, self.analysis.forms, self.sites, self.status)
        writer.values.update(zip(given, body.params, strict=True))
        arrays = [param for param in body.params if param.type is PTR]
        tiles = tiling and Tiles(writer, grid, tiling, arrays)
        shared = tiles.shared if tiles else {}
        body.params += (self.status, grid.thread, grid.block, grid.blocks, *shared)
        self._skip_after_failure(writer.builder)
        for step in steps:
            with writer.within(step.context):
                if tiles and step is first:
                    tiles.expand()
                    _explain_tiles(tiles.tiling)
                else:
                    self._expand(writer, grid, step)
        writer.builder.return_()
        noalias = {*writer.mapped([*source.noalias, *self.scratch]), *shared}
        resident = tiling.resident if tiling else None
        launch = Launch(source.name, threads, self._blocks(steps, tiling, threads))
        return Kernel(replace(source, body=body, noalias=noalias), launch, shared, resident)

    def _skip_after_failure(self, builder: Builder) -> None:
        """Each kernel has sites of its own, so all of its threads decide alike."""
        if self.sites:
            status = builder.op(ops.LOAD, (self.status,), (I32,), SHARED_WORD).result
            with builder.when(builder.integer(ops.ULT, builder.sub(status, 1), len(self.sites))):
                builder.return_()

    def _expand(self, writer: Writer, grid: Grid, step: Step) -> None:
        if step.band:
            loops = by_stride(step.band, self.analysis)
            expand_points(writer, grid, step, loops)
            text = f"a thread for each point of {_names(loops)}"
            _remark(loops[0], text + "; neighbours differ in the last" * (len(loops) > 1))
        else:
            self._refuse_long_loops(step.body)
            expand_alone(writer, grid, step)

    def _refuse_long_loops(self, run: Iterable[Op]) -> None:
        for op in run:
            if op.code is ops.FOR:
                reason = obstacle(op, self.analysis) or "it lies among branches that jump past it"
                if not self._suits_one_thread(op):
                    raise _not_parallel(f"the loop over `{op.attr.name}`", reason, op)
                _remark(op, f"the loop over `{op.attr.name}` runs on one thread: {reason}")
            elif op.code is ops.LOOP and self._writes_arrays(op):
                raise _not_parallel("this loop", "its count is not known when it starts", op)
            else:
                self._refuse_long_loops(inner for region in op.regions for inner in region.ops)

    def _suits_one_thread(self, loop: Op) -> bool:
        """A fallback, a lone item's loop, a short formula, or a sum whose order is free."""
        is_counted = known_int(loop.operands[0]) is not None
        if loop.attr.cold or (is_counted and self.function.ordered_sums):
            return True
        if self._writes_arrays(loop):
            return False
        if is_counted and unrolled_size([loop]) <= _MOST_SERIAL:
            return True
        sums = reductions(loop)
        return bool(sums) and all(each and each.reorderable for each in sums)

    def _writes_arrays(self, loop: Op) -> bool:
        footprints = self.analysis.footprints(loop.regions[0].walk())
        return any(f.writes and not is_buffer(f.root) for f in footprints)

    def _blocks(self, steps: Round, tiling: Tiling | None, threads: int) -> Size | None:
        step = next((step for step in steps if step.band), None)
        if step is None:
            return 1
        known = [
            size_of(loop.operands[0], self.function)
            for loop in (tiling.band if tiling else step.band)
        ]
        counts = [count for count in known if count is not None]
        if len(counts) < len(known):
            return None
        if tiling:
            return product(*counts[:-1], ceiling(counts[-1], tiling.items))
        return ceiling(product(*counts), threads * points_per_thread(step))

    def _scratch_size(self, buffer: Op) -> Size:
        size = size_of(buffer.operands[0], self.function)
        if size is None:
            raise CompileError(
                "on a GPU, the size of a temporary array must follow from the arguments' shapes",
                buffer.location,
            )
        return size


def _not_parallel(what: str, reason: str, loop: Op) -> CompileError:
    sums = reductions(loop) if loop.code is ops.FOR else []
    if sums and all(sums) and not all(each and each.reorderable for each in sums):
        hint = 'Let its sum be reordered, with `fastmath={"reassoc"}`.'
    else:
        hint = "Make the outermost loop independent, or run it in Python and call a kernel in it."
    return CompileError(f"{what} cannot run in parallel on a GPU: {reason}", loop.location, hint)


def _explain_tiles(tiling: Tiling) -> None:
    team = max(share.threads for shares in tiling.rounds for share in shares)
    common = sum(piece.is_common for piece in tiling.pieces)
    _remark(
        tiling.band[-1],
        f"a block of {tiling.threads} threads takes {tiling.items} items of "
        f"{_names(tiling.band[-1:])} at a time, {'one thread' if team == 1 else f'{team} threads'} "
        f"to an item; shared memory holds {len(tiling.pieces)} of the arrays"
        + f", {common} of them common to all items"
        * bool(common),
    )


def _names(loops: Sequence[Op]) -> str:
    return ", ".join(f"`{loop.attr.name}`" for loop in loops)


def _remark(loop: Op, text: str) -> None:
    if not loop.attr.cold:
        remarks.record(remarks.Remark("plan", text, loop.location))
