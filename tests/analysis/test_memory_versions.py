import itertools
import random

import pytest

from fmatic.analysis.aliasing import Aliasing
from fmatic.analysis.memory_versions import History, next_writes
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Access, Function, Region, Table, constant
from fmatic.ir.types import BOOL, F32, I8, PTR, vector
from tests.harness.passes import after

HEAD = "function @f(%p: ptr, %q: ptr, %own: ptr noalias, %i: i64, %j: i64, %c: bool) {\n"


def parsed(lines):
    return after(HEAD + lines.replace(";", "\n") + "\n}").functions["f"]


def may_overlap(aliasing, a, b, disjoint=False):
    """Whether two accesses of one iteration may share a byte that either could write."""
    history = History(aliasing, disjoint=disjoint)
    history.touch(aliasing.place(a))
    return history.version(aliasing.place(b)) > 0


def overlap(lines, **options):
    """Of the last store and the last load."""
    function = parsed(lines)
    store, load = (
        [op for op in function.body.walk() if op.code.effect is effect][-1]
        for effect in (ops.Effect.WRITE, ops.Effect.READ)
    )
    aliasing = Aliasing(function)
    answer = may_overlap(aliasing, store, load, **options)
    assert answer == may_overlap(aliasing, load, store, **options)
    return answer


WRITE_B = "%b: ptr = buffer 64; store %b, f32 1.0; "
CARRIED = "%e: ptr = for %i, %own (%k: i64, %t: ptr) {{; store %t, f32 1.0; {}; yield %u; }}; "


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("store %p, f32 1.0; %x: f32 = load %q", True),
        ("store %p, f32 1.0; %x: f32 = load %own", False),
        ("store %p, f32 1.0; %x: f32 = load %p [offset=4]", False),
        ("store %p, f32 1.0; %x: f32 = load %p [offset=-3]", True),
        ("%a: ptr = element %p, %i, 4; store %a, f32 1.0; %x: f32 = load %p", True),
        (
            "%n: i64 = add %i, 1; %a: ptr = element %p, %i, 4; %b: ptr = element %p, %n, 4; "
            "store %a, f32 1.0; %x: f32 = load %b",
            False,
        ),
        (WRITE_B + "%r: ptr = load %p; %x: f32 = load %r", False),
        (
            "%b: ptr = buffer 8; store %p, %b; store %b, 1; %r: ptr = load %p; %x: i8 = load %r",
            True,
        ),
        (WRITE_B + "%r: ptr = select %c, %b, %p; %x: f32 = load %r", True),
        (WRITE_B + "%n: i64 = bitcast %b; %r: ptr = bitcast %n; %x: f32 = load %r", True),
        (CARRIED.format("%u: ptr = offset %t, 4") + "%x: f32 = load %p", False),
        (CARRIED.format("%u: ptr = offset %t, 4") + "%x: f32 = load %own [offset=40]", True),
        (CARRIED.format("%u: ptr = offset %q, 4") + "%x: f32 = load %p", True),
    ],
)
def test_overlap(lines, expected):
    assert overlap(lines) == expected


def test_a_disjoint_loop_separates_parameters_only():
    assert not overlap("store %p, f32 1.0; %x: f32 = load %q", disjoint=True)
    assert overlap("store %p, f32 1.0; %x: f32 = load %p", disjoint=True)
    assert overlap("%r: ptr = load %q; store %p, f32 1.0; %x: f32 = load %r", disjoint=True)


def test_a_read_stops_at_the_next_write_that_may_alias():
    function = parsed(
        """store %p, f32 1.0
        %a: f32 = load %p
        check %c [error="IndexError", message="m"]
        store %own, f32 1.0
        %b: f32 = load %q
        %v: f32 = load %p [volatile]
        %d: f32 = load %own
        store %p, f32 2.0"""
    )
    run = function.body.ops
    found = next_writes(Aliasing(function), run)
    assert {run.index(read): run.index(op) for read, op in found.items()} == {1: 5, 4: 5, 5: 6}


@pytest.mark.parametrize("seed", range(10))
def test_the_version_is_the_last_write_to_any_byte(seed):
    rng, body = random.Random(seed), Region([PTR])
    builder, touched = Builder(body), []
    for _ in range(150):
        type, start = vector(rng.choice((I8, F32)), rng.choice((2, 8, 32))), rng.randint(-150, 150)
        mask = [rng.random() < 0.5 for _ in range(type.lanes)]
        operands = [body.params[0], constant(type, 0), constant(vector(BOOL, type.lanes), mask)]
        builder.op(ops.MASKED_STORE, operands, [], Access(start))
        touched.append({start + k for k in range(type.size) if mask[k // type.element.size]})
    builder.return_()
    aliasing = Aliasing(Function("f", body))
    history = History(aliasing)
    for now, (op, own) in enumerate(zip(body.ops, touched, strict=False)):
        expected = max((time + 1 for time in range(now) if touched[time] & own), default=0)
        assert history.version(aliasing.place(op)) == expected
        history.record(op)


def test_nothing_writes_a_table():
    body = Region([PTR])
    builder = Builder(body)
    builder.call(body.params[0], [table := Table(bytes(4))])
    builder.store(body.params[0], constant(F32, 1))
    read = builder.load(F32, table).op
    builder.return_()
    history = History(Aliasing(Function("f", body)))
    for op in body.ops:
        history.record(op)
    assert history.unchanged(read, 0)


def test_roots_and_accesses_give_the_same_answer():
    function = parsed(
        "%b: ptr = buffer 8; %seen: ptr = buffer 8; store %p, %seen; %r: ptr = load %p;"
        "%s: ptr = load %q;"
        + ";".join(f"store %{root}, 1" for root in ("p", "q", "own", "b", "seen", "r", "s"))
    )
    aliasing, stores = Aliasing(function), function.body.ops[-8:-1]
    for a, b in itertools.product(stores, stores):
        assert aliasing.may_share(a.operands[0], b.operands[0]) == may_overlap(aliasing, a, b)
