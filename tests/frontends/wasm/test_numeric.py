"""Every numeric instruction on edge values, against Wasmtime: at run time, and on constants."""

import math
import os
import re

import numpy as np
import pytest

from tests.harness.wasm import Pair, on_each_target
from tests.harness.wasm_instructions import NUMERIC, edge_values, literal, may_trap

SLOT = 16
OUTPUT = 3 * SLOT
RECORD = 4 * SLOT
MOST_CASES = 3000
EFFORT = max(int(os.environ.get("FMATIC_TEST_CASES", 0)) // 20, 1)
# A loop that does not count stays as it is written, and one that does may be vectorised.
UNCOUNTED = f"(i32.add (i32.or (local.get 0) (i32.const {RECORD - 1})) (i32.const 1))"
COUNTED = f"(i32.add (local.get 0) (i32.const {RECORD}))"
GROUPS = sorted({name.partition(".")[0] for name in NUMERIC})


def cases_of(instruction, random):
    """A record for each case: three slots of operands, and one for the result."""
    edges = [edge_values(shape) for shape in instruction.operands]
    lanes = [int(shape.partition("x")[2] or 1) for shape in instruction.operands]
    counts = [len(values) for values in edges]
    total = math.prod(counts)
    chosen = random.choice(total, min(total, MOST_CASES), replace=False)
    picks = np.stack(np.unravel_index(chosen, counts), 1)
    records = np.zeros((len(picks), 4, SLOT), np.uint8)
    for position, (values, count) in enumerate(zip(edges, lanes, strict=True)):
        column = values[picks[:, position]]
        data = np.stack([np.roll(column, lane) for lane in range(count)], 1).view(np.uint8)
        records[:, position, : data.shape[1]] = data
    return records


def looped(instruction, advance, fixed):
    """`fixed` has the operands that are constants, by position."""
    operands = "".join(
        literal(type, fixed[n]) if n in fixed else f"({type}.load offset={SLOT * n} (local.get 0))"
        for n, type in enumerate(instruction.operand_types)
    )
    return f"""(loop
      ({instruction.result_type}.store offset={OUTPUT} (local.get 0)
        ({instruction.text} {operands}))
      (br_if 0 (i32.lt_u (local.tee 0 {advance}) (local.get 1))))"""


def folded(instruction, records):
    return "".join(
        f"({instruction.result_type}.store (i32.const {n * RECORD + OUTPUT})"
        f" ({instruction.text} {' '.join(map(literal, instruction.operand_types, record))}))"
        for n, record in enumerate(records)
    )


def trials_of(instruction, random):
    """Function bodies, each with the records that it works on."""
    records = cases_of(instruction, random)
    yield looped(instruction, UNCOUNTED, {}), records
    if EFFORT > 1:
        yield looped(instruction, COUNTED, {}), records
    samples = records[: 6 * EFFORT]
    yield folded(instruction, samples), samples
    for record in records[: EFFORT * (len(instruction.operands) > 1)]:
        position = int(random.integers(len(instruction.operands)))
        some = records[:100].copy()
        some[:, position] = record[position]
        yield looped(instruction, UNCOUNTED, {position: record[position]}), some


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
    trials = [(row, *trial) for row in chosen for trial in trials_of(row, random)]
    functions = (f'(func (export "{n}") (param i32 i32) {t[1]})' for n, t in enumerate(trials))
    pair = Pair(f'(module (memory (export "memory") 3) {"".join(functions)})', target=machine)
    for number, (instruction, _, records) in enumerate(trials):
        pair.write(0, records)
        step = RECORD if may_trap(instruction.name) else records.size
        for start in range(0, records.size, step):
            ours, theirs = pair.outcomes(str(number), start, start + step)
            assert ours == theirs, instruction.text
        assert_same_results(pair, instruction, records)
