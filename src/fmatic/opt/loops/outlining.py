"""Outlining: makes functions of long independent loops, for a pool of threads to run in chunks.

    for i in range(n):   →   def chunk(start, count):
        y[i] = f(x[i])           for i in range(start, start + count):
                                     y[i] = f(x[i])
                             parallel(chunk, n)

A loop becomes a function of a range of its iterations, and a call

    void fmatic.parallel(void (*chunk)(context, start, count, status), context, count, status)

whose status is that of the first chunk to fail. A plan computes an iteration alike wherever it
lies in a range, so the way that the pool cuts the chunks cannot change a bit.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from fmatic.analysis.dependence import Dependences, is_buffer
from fmatic.analysis.independence import obstacle
from fmatic.analysis.linear import Linear
from fmatic.analysis.nesting import index_of
from fmatic.analysis.work import THREADED_WORK, region_work
from fmatic.ir import ops, remarks
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Function, Module, Op, Region, Symbol, Value, known_int
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.parameters import result_pointers
from fmatic.ir.signature import Signature, evaluate
from fmatic.ir.types import I64, PTR
from fmatic.opt.lowering.convention import POOL

_LEAST_SHARE = 20  # a loop with less than this part of the function's work stays as it is
_AMPLE_COUNT = 65  # iterations that are enough to share, so that no inner loop is a better choice
_PANEL, _FEWEST_PANELS = 64, 6  # columns of a large product that stay in one chunk
_GROUP = 16  # small items that stay in one chunk, since fewer might not fill a tile
_SMALL_BUFFER = 16 << 10  # bytes


def outline_for_threads(module: Module, signature: Signature) -> None:
    """`signature` is the one by which Python calls the module."""
    for function in list(module.functions.values()):
        results = result_pointers(signature, function) if function.name == signature.name else ()
        outline_parallel_loops(function, module, results)


def outline_parallel_loops(
    function: Function, module: Module, results: Collection[Value] = ()
) -> list[Function]:
    """Gives the new functions that hold loops.

    `results` point to arrays that nobody sees if a check fails.
    """
    dependences = Dependences(function)
    least = _estimate(function.body) // _LEAST_SHARE
    chosen = list(_choose(function.body, least, dependences, results))
    outlined: list[Function] = []
    for region, nest, split, group in chosen:
        name = f"{function.name}.range{len(outlined)}"
        outline = _Outline(function, nest, split, group, name)
        outlined.append(module.add(outline.function))
        place = region.ops.index(nest)
        region.ops[place : place + 1] = outline.call(module.add(outline.thunk()))
        _remark(split, f"long calls split the loop over `{split.attr.name}` among threads")
    return outlined


def _count(loop: Op) -> int | None:
    known = known_int(loop.operands[0])
    estimate: int | None = loop.attr.estimate
    return 0 if loop.attr.cold else estimate if known is None else known


def _typical_count(loop: Op) -> int:
    count = _count(loop)
    return _AMPLE_COUNT if count is None else count


def _estimate(region: Region) -> int:
    return evaluate(region_work(region, _typical_count).size, {})


def _choose(
    region: Region, least: int, dependences: Dependences, results: Collection[Value]
) -> Iterator[tuple[Region, Op, Op, int]]:
    """Each nest to outline, with the region that holds it, and the loop and group to split."""
    for op in region.ops:
        if op.code is not ops.FOR:
            floor = THREADED_WORK if op.code is ops.LOOP else least
            for inner in op.regions:
                yield from _choose(inner, floor, dependences, results)
        elif _typical_count(op) * _estimate(op.regions[0]) > least:
            reason = obstacle(op, dependences) or _harm_past_failure(op, dependences, results)
            if reason:
                _remark(op, f"the loop over `{op.attr.name}` runs on one thread: {reason}")
                # Each turn of this loop wakes the pool again.
                yield from _choose(op.regions[0], THREADED_WORK, dependences, results)
            elif _has(op, ops.CHECK):
                # The first chunk to fail holds the first failure only if the outer loop is cut.
                yield region, op, op, _group(op)
            else:
                yield region, op, *_loop_to_split(op, dependences)


def _has(loop: Op, code: Opcode) -> bool:
    return any(op.code is code for op in loop.regions[0].walk())


def _harm_past_failure(
    loop: Op, dependences: Dependences, results: Collection[Value]
) -> str | None:
    """Why it would show that other threads run iterations after one that fails a check."""
    if loop.attr.parallel or not _has(loop, ops.CHECK):
        return None
    if _has(loop, ops.LOOP):
        return "a check in it may fail, and the iterations after that might never end"
    for access in dependences.footprints(loop.regions[0].walk()):
        if access.writes and not (access.root in results or is_buffer(access.root)):
            return "a check in it may fail, and later iterations must not write to an argument"
    return None


def _loop_to_split(nest: Op, dependences: Dependences) -> tuple[Op, int]:
    """The first ample loop of a perfect nest, so that a short one can still be a register tile.

    It comes with the number of its iterations that stay together.
    """
    best = loop = nest
    while True:
        effects = [op for op in loop.regions[0].ops[:-1] if op.code.effect is not Effect.PURE]
        if len(effects) != 1 or effects[0].code is not ops.FOR:
            break
        loop, is_ample = effects[0], _typical_count(best) >= _AMPLE_COUNT
        if is_ample and not _shares_panels(best, loop, dependences):
            break
        if dependences.nesting.inside(loop.operands[0], nest) or obstacle(loop, dependences):
            break
        if is_ample:
            return loop, _PANEL
        best = max(best, loop, key=_typical_count)
    return best, _group(best)


def _shares_panels(rows: Op, columns: Op, dependences: Dependences) -> bool:
    """Whether each chunk of rows would pack a whole matrix, and one of columns just its part."""
    if _typical_count(columns) < max(_FEWEST_PANELS * _PANEL, _typical_count(rows) // 2):
        return False
    sums = [op for op in columns.regions[0].walk() if op.code is ops.FOR and op.results]
    loads = [(terms, op) for terms in sums for op in terms.regions[0].ops if op.code is ops.LOAD]
    shared = 0
    for terms, load in loads:
        distance, whole = dependences.forms.access(load).distance, Linear(load.result.type.size)
        if index_of(rows) not in distance.atoms():
            shared += {index_of(columns), index_of(terms)} <= set(distance.atoms())
        elif distance.split(index_of(terms))[0] != whole:  # this one would be packed instead
            return False
    return shared > 0


def _group(loop: Op) -> int:
    return _GROUP if _has_small_items(loop) else 1


def _remark(loop: Op, text: str) -> None:
    remarks.record(remarks.Remark("threads", text, loop.location))


class _Outline:
    """Pure values from outside the nest are computed again, so that analyses still see them."""

    def __init__(self, source: Function, nest: Op, split: Op, group: int, name: str) -> None:
        self.split = split
        self.captured, prologue = _inputs(source, nest)
        body = Region([*(value.type for value in self.captured), I64, I64])
        *params, start, count = body.params
        cloner = Cloner(dict(zip(self.captured, params, strict=True)))
        body.ops = [cloner.op(op) for op in (*prologue, nest)]
        self.group = group
        _restrict(cloner.targets[split], start, count, self.group, _count(split), body)
        Builder(body).return_()
        # A buffer is reached by no other pointer only if each captured one has a known origin.
        pointers = [value for value in self.captured if value.type is PTR]
        known = all(value in source.params or is_buffer(value) for value in pointers)
        alone = (v for v in pointers if known and (v in source.noalias or is_buffer(v)))
        self.function = replace(
            source, name=name, body=body, results=(), noalias=set(cloner.mapped(alone))
        )
        self.function.exported = False
        words = {param: source.name_of(param) for param in source.params}
        self.function.names = {cloner.values[v]: words.get(v, "tmp") for v in self.captured}
        self.offsets = [0]
        for value in self.captured:
            self.offsets.append(self.offsets[-1] + max(value.type.size, 8))

    def thunk(self) -> Function:
        builder = Builder(Region([PTR, I64, I64]))
        context, *bounds = builder.region.params
        operands = [
            builder.restore(value.type, context, offset)
            for value, offset in zip(self.captured, self.offsets, strict=False)
        ]
        builder.call(Symbol(self.function.name), [*operands, *bounds])
        builder.return_()
        return Function(f"{self.function.name}.chunk", builder.region)

    def call(self, thunk: Function) -> list[Op]:
        builder = Builder(Region(), self.split.location)
        context = builder.buffer(max(self.offsets[-1], 8))
        for value, offset in zip(self.captured, self.offsets, strict=False):
            builder.save(context, value, offset)
        groups = self.split.operands[0]
        if self.group > 1:
            groups = builder.integer(ops.SDIV, builder.add(groups, self.group - 1), self.group)
        builder.call(POOL, [Symbol(thunk.name), context, groups])
        return builder.region.ops


def _inputs(function: Function, nest: Op) -> tuple[list[Value], list[Op]]:
    """The values that the nest must be handed, and the pure operations that give it the rest."""
    inside = [nest, *nest.regions[0].walk()]
    seen = {param for op in inside for region in op.regions for param in region.params}
    seen.update(result for op in inside for result in op.results)
    pending = [operand for op in inside for operand in op.operands]
    captured, repeated = [], set()
    while pending:
        value = pending.pop()
        if value in seen or type(value) is not Value:
            continue
        seen.add(value)
        if value.op and value.op.code.effect is Effect.PURE:
            repeated.add(value.op)
            pending += value.op.operands
        else:
            captured.append(value)
    return captured, [op for op in function.body.walk() if op in repeated]


def _has_small_items(loop: Op) -> bool:
    """Whether each iteration works in small buffers of its own, and so may take a vector's lane."""
    sizes = [known_int(op.operands[0]) for op in loop.regions[0].walk() if op.code is ops.BUFFER]
    return bool(sizes) and all(size is not None and size <= _SMALL_BUFFER for size in sizes)


def _restrict(
    loop: Op, start: Value, count: Value, group: int, estimate: int | None, body: Region
) -> None:
    """Makes `loop`, which lies in `body`, run `count` groups of iterations from group `start`."""
    if group > 1:
        before = Builder(Region())
        start = before.mul(start, group)
        left = before.sub(loop.operands[0], start)
        count = before.apply(ops.SMIN, before.mul(count, group), left)
        body.ops[-1:-1] = before.region.ops
    (old,) = loop.regions
    builder = Builder(Region([I64]), loop.location)
    cloner = Cloner({old.params[0]: builder.add(builder.region.params[0], start)})
    builder.region.ops += [cloner.op(op) for op in old.ops]
    loop.operands, loop.regions = (count,), (builder.region,)
    loop.attr = replace(loop.attr, estimate=estimate)
