"""A contraction as plain loop nests, which the planner then tiles and vectorises.

Each step is a perfect nest over its output's axes, around loops that carry a sum from +0, and one
store. Steps share their loops over the batch, so an intermediate is a buffer for one item.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from math import prod
from typing import TYPE_CHECKING

from fmatic.frontends.einsum.path import (
    Step,
    contraction_steps,
    has_fixed_order,
    has_small_items,
    with_partial_sums,
)
from fmatic.frontends.einsum.rows import row_sums
from fmatic.frontends.einsum.subscripts import Label, Subscripts, Term, loop_name
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import FREE_ORDER, Flags, Loop, Table, Value, constant, i64, known_int
from fmatic.ir.records import NamedTuple
from fmatic.ir.signature import SMALL_EXTENT, Element
from fmatic.ir.types import Type, vector
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.einsum import sparse as entrywise
    from fmatic.frontends.einsum.sparse import Entries
    from fmatic.ir.known import Known
else:
    entrywise = Late("fmatic.frontends.einsum.sparse")

UNKNOWN_EXTENT = 1000  # stands in for a run-time extent that has no estimate
# An intermediate of more elements than this is made a slice at a time, along a batch axis or any.
BATCH_BUFFER_LIMIT = 256
BUFFER_LIMIT = 8192

Store = Callable[[Sequence[Value], Value], None]
Load = Callable[[Sequence[Value]], Value]
Short = Callable[[Value], int | None]  # gives an extent that is short in this call
Point = Mapping[Label, Value]  # the index of each enclosing loop


class Tensor(NamedTuple):
    """An operand. A complex one takes one more subscript, for the real or imaginary part."""

    shape: tuple[Value, ...]
    element: Element
    load: Load
    sparse: Known | None = None  # its entries, if it is a constant with zeros to skip


class _Source(NamedTuple):
    """An operand or intermediate, read at a point and, if it is complex, a part."""

    labels: Term
    is_complex: bool
    read: Callable[[Point, Sequence[Value]], Value]
    entries: Entries | None = None


def contract(
    builder: Builder,
    subscripts: Subscripts,
    operands: Sequence[Tensor],
    store: Store,
    part: Type,
    estimates: Mapping[Value, int] | None = None,
    *,
    initial: Load | None = None,
    fixed_order: bool | None = None,
    short: Short | None = None,
) -> None:
    """Builds loops that `store` each element of the result once. They compute in type `part`.

    Every front end's contraction is built here, so all give the same code and the same bits. A real
    sum may start from the `initial` element. A caller that has merged axes says whether the
    subscripts had a `fixed_order` as they were written.

    With `short`, a sum over short extents has the same bits whether they are constants or not.
    """
    extents: dict[Label, Value] = {}
    for term, operand in zip(subscripts.inputs, operands, strict=True):
        for label, extent in zip(term, operand.shape, strict=True):
            if label not in extents or known_int(extent) != 1:
                extents[label] = extent
    nests = _Nests(builder, part, extents, estimates or {})
    has_ways = all(x.element in (Element.f32, Element.f64) and not x.sparse for x in operands)
    nests.settle_order(subscripts, has_ways, fixed_order, short)
    nests.build(subscripts, list(map(_operand, subscripts.inputs, operands)), store, initial)


def _operand(term: Term, tensor: Tensor) -> _Source:
    axes = [(label, known_int(n) != 1) for label, n in zip(term, tensor.shape, strict=True)]

    def read(point: Point, part: Sequence[Value]) -> Value:
        return tensor.load([*(point[label] if varies else i64(0) for label, varies in axes), *part])

    labels = dict.fromkeys(label for label, varies in axes if varies)
    source = _Source(tuple(labels), tensor.element.parts == 2, read)
    if tensor.sparse is None:
        return source
    return source._replace(entries=entrywise.Entries.of(tensor.sparse, term))


class _Nests:
    def __init__(
        self,
        builder: Builder,
        part: Type,
        extents: Mapping[Label, Value],
        estimates: Mapping[Value, int],
    ) -> None:
        self.flags = FREE_ORDER  # of the sums
        self.ways: Mapping[Label, int] = {}
        self.actual: Mapping[Label, int] | None = None  # the sizes that set the order, if any do
        self.estimates = estimates
        self.builder = builder
        self.part = part
        self.extents = extents
        self.run_time = {label for label, extent in extents.items() if known_int(extent) is None}
        self.sizes = {label: known_int(extent) or 0 for label, extent in extents.items()}
        self.sizes |= {x: estimates.get(extents[x], UNKNOWN_EXTENT) for x in self.run_time}

    def settle_order(
        self, subscripts: Subscripts, has_ways: bool, is_item: bool | None, short: Short | None
    ) -> None:
        """Fixes the order of a small item's sums and, with `short`, that of one short sum."""
        sizes, unknown = dict(self.sizes), set(self.run_time)

        def watch(labels: Iterable[Label]) -> None:
            for label in sorted(labels):
                # As a constant, an extent of 1 would have no loop.
                if short and (extent := short(self.extents[label])) is not None and extent > 1:
                    sizes[label] = extent
                    unknown.remove(label)

        watch(unknown - {*subscripts.batch})
        if is_item is None:
            is_known = unknown <= {*subscripts.batch}
            is_item = is_known and has_fixed_order(subscripts, sizes, bool(short))
        if is_item:
            self.ways = row_sums(subscripts, sizes, self.part.size) if has_ways else {}
        else:
            looped = [x for x, extent in self.extents.items() if known_int(extent) != 1]
            summed = [label for label in looped if label not in subscripts.output]
            if not short or len(summed) > 1 or len(subscripts.inputs) > 2:
                return
            watch(unknown & {*subscripts.batch})
            if any(x in unknown or sizes[x] > SMALL_EXTENT for x in summed) or any(
                self.estimates.get(self.extents[x], 0) <= SMALL_EXTENT for x in unknown
            ):
                return
            # However it lies, an operand that is read only once would not repay transposing.
            rows = [tuple(sorted(term, key=summed.__contains__)) for term in subscripts.inputs]
            ways = row_sums(subscripts._replace(inputs=tuple(rows)), sizes, self.part.size)
            if ways and not has_ways:
                return
            self.ways = ways
        self.actual, self.flags = sizes, Flags.CONTRACT | self.builder.flags & Flags.REASSOC

    def build(
        self,
        subscripts: Subscripts,
        operands: Sequence[_Source],
        store: Store,
        initial: Load | None,
    ) -> None:
        sizes, is_fixed = self.actual or self.sizes, self.actual is not None
        steps = contraction_steps(subscripts, [o.labels for o in operands], sizes, is_fixed)
        # Code is made for each index of a sparse operand, so no loop over one can be shared.
        sparse = {label for operand in operands if operand.entries for label in operand.labels}
        if (is_fixed or has_small_items(subscripts, sizes)) and not sparse:
            steps = with_partial_sums(steps, subscripts, sizes)
        *early, last = steps
        output = [label for label in subscripts.output if label in last.output]
        sources = dict(enumerate(operands))
        waiting = dict(enumerate(early, len(operands)))
        readers = {source: step for step in steps for source in step.sources}
        point: dict[Label, Value] = {}
        # Slices along the last axis of the largest operand would each use a part of every line.
        largest = max(operands, key=lambda operand: self._volume(operand.labels))
        contiguous = largest.labels[-1:] if largest.labels[1:] else ()

        def finish(number: int) -> None:
            step = waiting.pop(number)
            factors = [sources[source] for source in step.sources]
            sources[number] = self._intermediate(step, factors, readers[number], point)

        with ExitStack() as shared:
            for label in (label for label in output if label not in sparse):
                inner = {n: step for n, step in waiting.items() if label in step.output}
                if (label in subscripts.batch or label not in contiguous) and any(
                    self._exceeds(step, point, label in subscripts.batch)
                    and not self._is_inlined(step, readers[number], point)
                    for number, step in inner.items()
                ):
                    for number in sorted(waiting.keys() - inner.keys()):
                        finish(number)
                    point[label] = shared.enter_context(self._loop(label))
            for number in sorted(waiting):
                finish(number)

            def index(at: Point) -> list[Value]:
                return [at.get(label, i64(0)) for label in subscripts.output]

            def write(at: Point, part: Sequence[Value], value: Value) -> None:
                store([*index(at), *part], value)

            factors = [sources[source] for source in last.sources]
            start = None if initial is None else lambda at: initial(index(at))
            self._nest(last._replace(output=tuple(output)), factors, point, write, start)

    def _volume(self, labels: Sequence[Label]) -> int:
        return prod(self.sizes[label] for label in labels)

    def _exceeds(self, step: Step, point: Point, along_batch: bool = False) -> bool:
        labels = [label for label in step.output if label not in point]
        limit = BATCH_BUFFER_LIMIT if along_batch else BUFFER_LIMIT
        return not self.run_time.isdisjoint(labels) or self._volume(labels) > limit

    def _is_inlined(self, step: Step, reader: Step, point: Point) -> bool:
        """A plain product needs no buffer if it is read once, or if no loop could make it small."""
        if step.summed:
            return False
        read_once = {*reader.output, *reader.summed} <= {*step.output}
        return read_once or self._exceeds(step, {**point, **dict.fromkeys(reader.output, i64(0))})

    def _intermediate(
        self, step: Step, factors: Sequence[_Source], reader: Step, point: Point
    ) -> _Source:
        is_complex = any(factor.is_complex for factor in factors)
        if self._is_inlined(step, reader, point) and not any(f.entries for f in factors):
            return _Source(step.output, is_complex, partial(self._element, step, factors))
        builder = self.builder
        labels = [label for label in step.output if label not in point]
        shape = [self.extents[label] for label in labels] + [i64(2)] * is_complex
        size, *strides = builder.c_order(shape, self.part.size)
        buffer = builder.buffer(size)

        def address(at: Point, part: Sequence[Value]) -> Value:
            index = [*(at[label] for label in labels), *part]
            return builder.element(buffer, zip(index, strides, strict=True))

        self._nest(step, factors, point, lambda at, part, x: builder.store(address(at, part), x))
        return _Source(
            step.output, is_complex, lambda at, part: builder.load(self.part, address(at, part))
        )

    def _nest(
        self,
        step: Step,
        factors: Sequence[_Source],
        outer: Point,
        write: Callable[[Point, Sequence[Value], Value], None],
        start: Callable[[Point], Value] | None = None,
    ) -> None:
        if any(factor.entries for factor in factors):
            self._sparse_nests(step, factors, outer, write)
            return
        builder, point = self.builder, dict(outer)
        part: list[Value] = []
        with ExitStack() as loops:
            for label in step.output:
                if label not in point:
                    point[label] = loops.enter_context(self._loop(label))
            if any(factor.is_complex for factor in factors):
                body = builder.for_(2, loop=Loop("part")).regions[0]
                part += loops.enter_context(builder.inside(body))
            write(point, part, self._element(step, factors, point, part, start and start(point)))

    def _sparse_nests(
        self,
        step: Step,
        factors: Sequence[_Source],
        outer: Point,
        write: Callable[[Point, Sequence[Value], Value], None],
    ) -> None:
        """The two parts of a complex number are one more axis. Of two sparse factors, the first."""
        one = _Source((), False, lambda at, part: constant(self.part, 1))
        sparse, other, *_ = sorted([*factors, one], key=lambda factor: factor.entries is None)
        assert sparse.entries is not None
        entries = sparse.entries.real(other.is_complex) if sparse.is_complex else sparse.entries
        read_parts = (
            entrywise.FACTOR_PART if sparse.is_complex else entrywise.PART,
        ) * other.is_complex
        parts = (entrywise.PART,) * (sparse.is_complex or other.is_complex)
        product = entrywise.Product(
            entries,
            (*other.labels, *read_parts),
            lambda at: other.read({**outer, **at}, [at[part] for part in read_parts]),
            (*(label for label in step.output if label not in outer), *parts),
            lambda at, value: write({**outer, **at}, [at[part] for part in parts], value),
        )
        entrywise.SparseNests(self.builder, self.part, self.extents, self.sizes, product).build()

    def _element(
        self,
        step: Step,
        factors: Sequence[_Source],
        point: Point,
        part: Sequence[Value],
        start: Value | None = None,
    ) -> Value:
        """One real number of the step's result."""
        if sum(factor.is_complex for factor in factors) == 2:
            return self._complex_element(step, factors, point, part[0])

        def terms(at: Point) -> list[list[Value]]:
            return [[factor.read(at, part if factor.is_complex else ()) for factor in factors]]

        if start and not self.ways:
            return self._sums(step.summed, point, terms, [start])[0]
        (total,) = self._sums(step.summed, point, terms, [constant(self.part, 0)])
        return self._accumulate([total], start) if start else total

    def _complex_element(
        self, step: Step, factors: Sequence[_Source], point: Point, part: Value
    ) -> Value:
        """`Σ a.real * b[part] ± Σ a.imag * b[1 - part]`. Swapping a and b changes no bit."""
        builder = self.builder
        # The factor that runs along the result's last axis will be read as whole vectors.
        a, b = sorted(factors, key=lambda f: not set(f.labels).isdisjoint(step.output[-1:]))

        def terms(at: Point) -> list[list[Value]]:
            return [
                [a.read(at, [i64(0)]), b.read(at, [part])],
                [a.read(at, [i64(1)]), b.read(at, [builder.sub(1, part)])],
            ]

        straight, crossed = self._sums(step.summed, point, terms, [constant(self.part, 0)] * 2)
        if (known := known_int(part)) is not None:
            return builder.apply(ops.FADD if known else ops.FSUB, straight, crossed)
        sign = builder.load(self.part, builder.element(self._signs, [(part, self.part.size)]))
        return builder.apply(ops.FMA, sign, crossed, straight)

    @cached_property
    def _signs(self) -> Table:
        return Table(constant(vector(self.part, 2), (-1, 1)).data)

    def _sums(
        self,
        labels: Term,
        point: Point,
        terms: Callable[[Point], list[list[Value]]],
        totals: Sequence[Value],
    ) -> Sequence[Value]:
        """Adds to each total the product of its term's factors, at every point along `labels`."""
        if not labels:
            return list(map(self._accumulate, terms(point), totals))
        label = labels[0]
        return self.builder.counted(
            self.extents[label],
            totals,
            lambda index, carried: self._sums(labels[1:], {**point, label: index}, terms, carried),
            self._described(label),
        )

    def _accumulate(self, factors: Sequence[Value], total: Value) -> Value:
        builder = self.builder
        if self.part.is_int:
            return builder.add(total, builder.mul(*factors) if factors[1:] else factors[0])
        code = ops.FMULADD if factors[1:] else ops.FADD
        return builder.apply(code, *factors, total, flags=FREE_ORDER if self.ways else self.flags)

    @contextmanager
    def _loop(self, label: Label) -> Iterator[Value]:
        op = self.builder.for_(self.extents[label], loop=self._described(label))
        with self.builder.inside(op.regions[0]) as (index,):
            yield index

    def _described(self, label: Label) -> Loop:
        estimate = self.estimates.get(self.extents[label]) if label in self.run_time else None
        ways = self.ways.get(label, 0)
        is_short = bool(ways) and label in self.run_time
        return Loop(loop_name(label), estimate=estimate, ways=ways, unblocked=is_short)
