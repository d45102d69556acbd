"""The dependence analysis against a listing of every address that small loops touch."""

import itertools
import random

import pytest

from fmatic.analysis.dependence import Dependences
from fmatic.ir.builder import Builder
from fmatic.ir.core import Function, Region
from fmatic.ir.parser import parse_module
from fmatic.ir.types import F32, F64, I64, PTR


def independent_loops(parameters, body):
    """For each loop in order, whether its iterations were shown to be independent."""
    function = parse_module(f"function @f({parameters}) {{\n{body}\n}}").functions["f"]
    analysis = Dependences(function)
    return [analysis.carried_by(loop) is None for loop in analysis.nesting.loops.values()]


def test_no_dependence_is_missed_and_most_independence_is_found():
    found = free = 0
    for seed in range(600):
        rng = random.Random(seed)
        counts = [rng.randint(1, 4) for _ in range(3)]
        steps = [rng.choice([0, 4, 8, -8, 16, 32, 40, 128, 160]) for _ in counts]
        other = [step if rng.random() < 0.8 else rng.choice([0, 8, 32]) for step in steps]
        accesses = [
            (steps, 0, rng.choice([F32, F64])),
            (other, rng.choice([0, 4, 8, 32, -24]), F32),
        ]
        function = Function("f", Region([PTR, I64]))
        b, loops = Builder(function.body), []
        for count in counts:
            loops.append(b.for_(count))
            b.region = loops[-1].regions[0]
        places = []
        for factors, offset, _ in accesses:
            distance = b.add(function.params[1], offset)
            for loop, factor in zip(loops, factors, strict=True):
                distance = b.add(distance, b.mul(loop.regions[0].params[0], factor))
            places.append(b.offset(function.params[0], distance))
        b.load(F32, places[1])
        b.store(places[0], b.load(accesses[0][2], places[0]))
        analysis = Dependences(function)
        for depth, loop in enumerate(loops):
            is_free = not collides(counts, accesses, depth)
            proved = analysis.carried_by(loop) is None
            assert is_free or not proved, (seed, depth)
            found, free = found + proved, free + is_free
    assert found > 0.75 * free


def collides(counts, accesses, depth):
    touched = [{}, {}]
    for point in itertools.product(*map(range, counts)):
        for seen, (steps, offset, type) in zip(touched, accesses, strict=True):
            start = offset + sum(map(int.__mul__, point, steps))
            for byte in range(start, start + type.size):
                seen.setdefault((point[:depth], byte), set()).add(point[depth])
    return any(len(writers | touched[1].get(key, set())) > 1 for key, writers in touched[0].items())


SQUARE = """
for %n (%i: i64) {{
  for {count} (%j: i64) {{
    %row: i64 = mul %i, %n
    %at: i64 = add %row, %j
    %bytes: i64 = mul %at, 8
    %p: ptr = {pointer}
    %v: f64 = load %b
    store %p, %v
  }}
}}"""


@pytest.mark.parametrize(
    ("count", "pointer", "expected"),
    [
        ("%n", "offset %a, %bytes", [True, True]),
        ("%i", "offset %a, %bytes", [True, True]),
        ("%m", "offset %a, %bytes", [False, True]),
        ("%m", "element %a, %i, %s, %j, %t", [True, True]),
        ("%m", "element %a, %j, %s", [False, True]),
        ("%m", "element %a, %i, %s", [True, False]),
    ],
)
def test_run_time_extents_and_strides(count, pointer, expected):
    parameters = "%a: ptr noalias, %b: ptr, %n: i64, %m: i64, %s: i64, %t: i64"
    assert independent_loops(parameters, SQUARE.format(count=count, pointer=pointer)) == expected


@pytest.mark.parametrize(
    ("promise", "attribute", "expected"),
    [("", "", False), ("noalias", "", True), ("", "[disjoint]", True)],
)
def test_two_arrays_are_apart_only_by_a_promise(promise, attribute, expected):
    body = f"""for 9 {attribute} (%i: i64) {{
      %p: ptr = element %a, %i, 8
      %q: ptr = element %b, %i, 8
      %v: f64 = load %q
      store %p, %v
    }}"""
    assert independent_loops(f"%a: ptr {promise}, %b: ptr", body) == [expected]


def test_a_buffer_is_private_to_the_iteration_that_makes_it():
    body = """for 9 (%i: i64) {
      %t: ptr = buffer 8
      for 9 (%j: i64) {
        store %t, %j
      }
    }"""
    assert independent_loops("", body) == [True, False]
