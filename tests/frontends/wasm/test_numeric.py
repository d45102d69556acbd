"""Every numeric instruction on edge values, against Wasmtime: at run time, and on constants."""

import os
import re
from itertools import product

import numpy as np
import pytest

from tests.harness.wasm import Pair, on_each_target
from tests.harness.wasm_instructions import NUMERIC, edge_values, literal, may_trap

SLOT = 16
OUTPUT = 3 * SLOT
RECORD = 4 * SLOT
MOST_CASES = 2500
CONSTANT_CASES = int(os.environ.get("FMATIC_TEST_CASES", 6))
# A loop that does not count stays as it is written, and one that does may be vectorised.
LOOPS = {"plain": f"(i32.add (i32.or (local.get 0) (i32.const {RECORD - 1})) (i32.const 1))"}
if "FMATIC_TEST_CASES" in os.environ:
    LOOPS["counted"] = f"(i32.add (local.get 0) (i32.const {RECORD}))"
GROUPS = sorted({name.partition(".")[0] for name in NUMERIC})


def cases_of(instruction, random):
    """A record for each case: three slots of operands, and one for the result."""
    edges = [edge_values(shape) for shape in instruction.operands]
    lanes = [int(shape.partition("x")[2] or 1) for shape in instruction.operands]
    picks = np.array(list(product(*(range(len(e)) for e in edges))))
    picks = random.permutation(picks)[:MOST_CASES]
    records = np.zeros((len(picks), 4, SLOT), np.uint8)
    for position, (values, count) in enumerate(zip(edges, lanes, strict=True)):
        column = values[picks[:, position]]
        data = np.stack([np.roll(column, lane) for lane in range(count)], 1).view(np.uint8)
        records[:, position, : data.shape[1]] = data
    return records


def functions_of(instruction, samples):
    name, result = instruction.text, instruction.result_type
    loads = "".join(
        f"({type}.load offset={SLOT * n} (local.get 0))"
        for n, type in enumerate(instruction.operand_types)
    )
    folded = "".join(
        f"({result}.store (i32.const {n * RECORD + OUTPUT})"
        f" ({name} {' '.join(map(literal, instruction.operand_types, record))}))"
        for n, record in enumerate(samples)
    )
    looped = "".join(
        f"""(func (export "{kind} {name}") (param i32 i32)
          (loop ({result}.store offset={OUTPUT} (local.get 0) ({name} {loads}))
            (br_if 0 (i32.lt_u (local.tee 0 {advance}) (local.get 1)))))"""
        for kind, advance in LOOPS.items()
    )
    return f'{looped} (func (export "constant {name}") {folded})'


def float_lanes(slots, shape):
    """The bits of each lane without its sign, and those of the canonical NaN."""
    size = int(re.match(r"f(\d+)", shape)[1]) // 8
    canonical = np.array(np.nan, f"f{size}").view(f"u{size}")
    return np.ascontiguousarray(slots).view(f"u{size}") << 1 >> 1, canonical


def forget_nans(results, instruction, records):
    """Arithmetic gives a NaN of any sign, with any quiet payload if an operand has one."""
    bits, canonical = float_lanes(results, instruction.name)
    is_free = np.zeros(bits.shape, bool)
    for position, shape in enumerate(instruction.operands):
        given, usual = float_lanes(records[:, position], shape)
        is_odd = np.isnan(given.view(f"f{given.itemsize}")) & (given != usual)
        count = min(given.shape[1], bits.shape[1])
        is_free[:, :count] |= is_odd[:, :count]
    is_allowed = np.where(is_free, bits & canonical, bits) == canonical
    results.view(bits.dtype)[is_allowed] = canonical


def assert_same_results(pair, instruction, records):
    ours, theirs = (
        memory[: records.size].reshape(records.shape)[:, 3].copy() for memory in pair.memories
    )
    for results in (ours, theirs) if instruction.quietens else ():
        forget_nans(results, instruction, records)
    wrong = np.flatnonzero((ours != theirs).any(1))[:1]
    shown = [(records[n, :3].tobytes().hex(" ", 4), ours[n].tobytes().hex(" ", 4)) for n in wrong]
    assert not shown, (instruction.text, theirs[wrong].tobytes().hex(" ", 4))


@pytest.mark.parametrize("group", GROUPS)
@on_each_target
def test_instructions_agree_with_wasmtime(group, machine):
    random = np.random.default_rng(0)
    chosen = [row for name, row in NUMERIC.items() if name.startswith(group + ".")]
    cases = [cases_of(instruction, random) for instruction in chosen]
    functions = [functions_of(i, c[:CONSTANT_CASES]) for i, c in zip(chosen, cases, strict=True)]
    text = f'(module (memory (export "memory") 3) {"".join(functions)})'
    pair = Pair(text, target=machine)
    for instruction, records in zip(chosen, cases, strict=True):
        step = RECORD if may_trap(instruction.name) else records.size
        spans = [(at, at + step) for at in range(0, records.size, step)]
        runs = [[(f"{kind} {instruction.text}", *span) for span in spans] for kind in LOOPS]
        for calls in (*runs, [(f"constant {instruction.text}",)]):
            pair.write(0, records)
            for call in calls:
                ours, theirs = pair.outcomes(*call)
                assert ours == theirs, call
            assert_same_results(pair, instruction, records)
