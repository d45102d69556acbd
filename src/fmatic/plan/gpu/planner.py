"""Turns a function into kernels, or says which dependence prevents that."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from fmatic.analysis.dependence import Dependences, is_buffer
from fmatic.analysis.independence import obstacle
from fmatic.analysis.nesting import escapes, outermost_loops, walk
from fmatic.analysis.reductions import reductions
from fmatic.ir import ops, remarks
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Loop, Op, Region, Site, Value, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Derived, Size, product
from fmatic.ir.types import I32, PTR
from fmatic.machine.gpu import DevicePlan, Kernel, Launch
from fmatic.plan.gpu.candidates import candidates
from fmatic.plan.gpu.checks import SHARED_WORD, Checks
from fmatic.plan.gpu.groups import BLOCK, Group, form_groups
from fmatic.plan.gpu.lanes import LaneWriter
from fmatic.plan.gpu.needs import need_of
from fmatic.plan.gpu.points import Grid, Points, expand_points
from fmatic.plan.gpu.schedules import Plan, Scheduler
from fmatic.plan.gpu.sizes import ceiling, size_of
from fmatic.plan.gpu.spreading import is_long, is_long_sum
from fmatic.plan.gpu.staging.panels import Panels
from fmatic.plan.gpu.staging.strips import expand_panels
from fmatic.plan.gpu.staging.tiles import Tiles
from fmatic.plan.gpu.staging.tiling import Tiling
from fmatic.plan.gpu.staging.unfusing import expose_products, products_in
from fmatic.plan.gpu.steps import Step, Steps
from fmatic.plan.gpu.updates import Analysis
from fmatic.plan.gpu.writer import unrolled_size
from fmatic.plan.schedule.names import loop_word
from fmatic.plan.schedule.script import Script

_MOST_KERNELS = 64
_MOST_SERIAL = 4096  # operations of a loop that is left to one thread


def plan_kernels(function: Function, script: Script) -> DevicePlan:
    """Uses up `function`."""
    _store_results(function)
    expose_products(function)
    _stack_lone_item(function)
    planner, kernels = _Planner(function, form_groups(function), script), list[Kernel]()
    for alternatives in planner.rounds:
        earlier = len(planner.sites)
        kernels += [planner.kernel(step, earlier) for step in alternatives]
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


def _stack_lone_item(function: Function) -> None:
    """It becomes a stack of one, where a stack has a plan that a whole function has not.

    Its products then have the bits of the tensor cores, and its factorisations take one launch.
    """
    *body, end = function.body.ops
    loops = [op for op in body if op.code is ops.FOR]
    if not loops or escapes(body) or any(map(is_long, outermost_loops(function.body))):
        return
    if any(any(products_in(loop)) for loop in loops):
        is_item = not any(op.code is ops.FOR and is_long(op) for op in walk(body))
    else:
        analysis = Dependences(function)
        is_item = function.ordered_sums and any(op.code is ops.BUFFER for op in body)
        is_item = is_item and any(analysis.carried_by(loop) for loop in loops)
    if is_item:
        function.body.ops = []
        builder = Builder(function.body, loops[0].location)
        with builder.inside(builder.for_(1, loop=Loop("item")).regions[0]):
            builder.region.ops += body
        function.body.ops.append(end)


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
    def __init__(self, function: Function, groups: Sequence[Group], script: Script) -> None:
        self.script = script
        self.function = function
        self.analysis = Analysis(function)
        _refuse_misaligned(self.analysis)
        self.groups = {loop: group for group in groups for loop in group.band[:1] or group.spread}
        steps = Steps(function.body, self.analysis, lambda loop: True, (x.band for x in groups))
        self.rounds = steps.cut() or [[Step((), (), ())]]
        if len(self.rounds) > _MOST_KERNELS:
            raise CompileError(
                f"`{function.name}` would take {len(self.rounds)} launches on a GPU, and the limit "
                f"is {_MOST_KERNELS}"
            )
        self.scratch = {op.result: self._scratch_size(op) for op in steps.buffers}
        self.status = Value(PTR)
        self.sites: list[Site] = []

    def kernel(self, step: Step, earlier: int) -> Kernel:
        """That many sites belong to the kernels that may have run before it."""
        source, (plan, nest) = self.function, self._plan(step)
        grid = Grid(Value(I32), Value(I32), Value(I32), plan.threads)
        given = [*source.params, *self.scratch]
        body = Region(value.type for value in given)
        writer = LaneWriter(body, self.analysis)
        writer.values.update(zip(given, body.params, strict=True))
        self._skip_after_failure(writer.builder, earlier)
        words = [self.status]
        with writer.within(step.context):
            if isinstance(plan, Tiling):
                tiles = Tiles(writer, grid, plan, [x for x in body.params if x.type is PTR])
                tiles.expand()
                writer.shared |= tiles.shared
                words += tiles.flags
            elif isinstance(plan, Panels):
                expand_panels(writer, grid, step, plan)
            else:
                expand_points(writer, grid, step, plan)
        writer.builder.return_()
        Checks(writer, self.sites, words).lower(body)
        used = {x for op in body.walk() for x in op.operands}
        scratch = frozenset(n for n, x in enumerate(writer.mapped(self.scratch)) if x in used)
        body.params += (self.status, grid.thread, grid.block, grid.blocks, *writer.shared)
        noalias = {*writer.mapped([*source.noalias, *self.scratch]), *writer.shared}
        launch = Launch(
            source.name,
            plan.threads,
            self._blocks(plan),
            isinstance(plan, Tiling),
            need_of(step, source),
            scratch,
            nest,
        )
        resident = plan.resident if isinstance(plan, Tiling) else None
        return Kernel(replace(source, body=body, noalias=noalias), launch, writer.shared, resident)

    def _group(self, step: Step) -> Group | None:
        if step.band:
            return self.groups.get(step.band[0])
        spread = frozenset(self._lone_sums(step.body))
        group = Group((), spread, BLOCK if spread else 1)
        self._refuse_long_loops(step.body, group)
        return group

    def _lone_sums(self, run: Iterable[Op]) -> Iterator[Op]:
        """The sums in code that runs once, which the threads of one block then share."""
        for op in run:
            is_sum = op.code is ops.FOR and op.results and not self.function.ordered_sums
            if op in self.groups or (is_sum and is_long_sum(op, self.analysis)):
                yield op
            else:
                yield from self._lone_sums(x for region in op.regions for x in region.ops)

    def _plan(self, step: Step) -> tuple[Plan, str]:
        """With the name of its nest, if it has one."""
        group = self._group(step)
        scheduler, loops = (
            Scheduler(step, group, self.analysis),
            step.band or (group and group.spread),
        )
        if not loops or any(loop.attr.cold for loop in step.band[:1]):
            return scheduler.usual, ""
        name = self.script.next_nest()
        with self.script.blaming(name):
            given = self.script.given(name, partial(candidates, scheduler), scheduler.is_legal)
            plan = scheduler.usual if given is None else scheduler.replay(given)
        self.script.record(name, scheduler.steps(plan), ", ".join(sorted(map(loop_word, loops))))
        if isinstance(plan, Tiling):
            _explain_tiles(plan)
        elif isinstance(plan, Panels):
            _explain_panels(plan)
        else:
            _explain_points(plan)
        return plan, name

    def _skip_after_failure(self, builder: Builder, earlier: int) -> None:
        """Each kernel has sites of its own, so all of its threads decide alike."""
        if earlier:
            status = builder.op(ops.LOAD, (self.status,), (I32,), SHARED_WORD).result
            with builder.when(builder.integer(ops.ULT, builder.sub(status, 1), earlier)):
                builder.return_()

    def _refuse_long_loops(self, run: Iterable[Op], group: Group) -> None:
        for op in run:
            if op in group.spread:
                continue
            if op.code is ops.FOR:
                reason = obstacle(op, self.analysis) or "it lies among branches that jump past it"
                if not self._suits_one_thread(op):
                    is_ordered = op in self.analysis.ordered or _is_ordered_sum(op)
                    raise _not_parallel(f"the loop over `{op.attr.name}`", reason, op, is_ordered)
                _remark(op, f"the loop over `{op.attr.name}` runs on one thread: {reason}")
            elif op.code is ops.LOOP and self._writes_arrays(op):
                raise _not_parallel("this loop", "its count is not known when it starts", op)
            else:
                self._refuse_long_loops((x for region in op.regions for x in region.ops), group)

    def _suits_one_thread(self, loop: Op) -> bool:
        """A fallback, a lone item's loop, a short formula, or a sum that may end early."""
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

    def _blocks(self, plan: Plan) -> Size | None:
        if isinstance(plan, Tiling):
            spans, groups = {**dict.fromkeys(plan.band, 1), plan.band[-1]: plan.items}, 1
        else:
            spans = {axis.loop: axis.span for axis in plan.axes}
            groups = plan.groups if isinstance(plan, Points) else 1
        tiles = []
        for loop, span in spans.items():
            count = size_of(loop.operands[0], self.function)
            if count is None:
                return None
            is_plain = len(spans) == 1 or isinstance(count, int)  # or two may be negative
            tiles.append(ceiling(count if is_plain else Derived("max", count, 0), span))
        return ceiling(product(*tiles), groups)

    def _scratch_size(self, buffer: Op) -> Size:
        size = size_of(buffer.operands[0], self.function)
        if size is None:
            raise CompileError(
                "on a GPU, the size of a temporary array must follow from the arguments' shapes",
                buffer.location,
            )
        return size


def _is_ordered_sum(loop: Op) -> bool:
    sums = reductions(loop)
    return bool(sums) and all(sums) and not all(each and each.reorderable for each in sums)


def _not_parallel(what: str, reason: str, loop: Op, is_ordered: bool = False) -> CompileError:
    if is_ordered:
        hint = 'Let its sum be reordered, with `fastmath={"reassoc"}`.'
    else:
        hint = "Make the outermost loop independent, or run it in Python and call a kernel in it."
    return CompileError(f"{what} cannot run in parallel on a GPU: {reason}", loop.location, hint)


def _explain_tiles(tiling: Tiling) -> None:
    team = max(share.threads for shares in tiling.rounds for share in shares)
    for share in (share for shares in tiling.rounds for share in shares):
        if product := share.product:
            rows, columns = product.tile
            _remark(product.loops[2], f"tensor cores take this product, {rows}×{columns} to a warp")
    common = sum(piece.is_common for piece in tiling.pieces)
    _remark(
        tiling.band[-1],
        f"a block of {tiling.threads} threads takes {tiling.items} items of "
        f"{_names(tiling.band[-1:])} at a time, {'one thread' if team == 1 else f'{team} threads'} "
        f"to an item; shared memory holds {len(tiling.pieces)} of the arrays"
        + f", {common} of them common to all items"
        * bool(common),
    )


def _explain_panels(plan: Panels) -> None:
    rows, columns = plan.axes[-2:]
    _remark(
        plan.sides.sum,
        f"a block takes {rows.span}×{columns.span} points of {_names(plan.sides.loops)}, "
        f"{rows.unroll}×{columns.unroll} to a thread; shared memory holds {plan.depth} of their "
        f"terms at a time{', for tensor cores' * plan.fixes_bits}",
    )


def _explain_points(plan: Points) -> None:
    loops, lanes = [axis.loop for axis in plan.axes], plan.group.lanes
    for loop in plan.group.spread:
        _remark(loop, f"{lanes} threads share the iterations of `{loop.attr.name}`")
    if loops:
        several = prod(axis.unroll for axis in plan.axes)
        who = "a thread" if lanes == 1 else f"{lanes} threads"
        what = "each point" if several == 1 else f"every {several} points"
        last = "; neighbours differ in the last" * (len(loops) > 1)
        _remark(loops[0], f"{who} for {what} of {_names(loops)}{last}")


def _names(loops: Sequence[Op]) -> str:
    return ", ".join(f"`{loop.attr.name}`" for loop in loops)


def _remark(loop: Op, text: str) -> None:
    if not loop.attr.cold:
        remarks.record(remarks.Remark("plan", text, loop.location))
