import itertools
import random
import re
import subprocess

import pytest

from fmatic.targets.aarch64.assembler.encodings import encodings, mnemonics
from fmatic.targets.aarch64.assembler.fields import bitmask, field
from fmatic.targets.aarch64.assembler.text import spelt
from tests.harness.needs import require_tool

POWERS = [1 << power for power in range(33)]
NUMBERS = {*range(-70, 70), *[s * p + d for p in POWERS for s in (1, -1) for d in (0, -1, -4, -16)]}
MASKS = {0x5555555555555555, 0x0FF00FF00FF00FF0, 0xF000000F, 0x81818181, (1 << 64) - 64}


def assembled(lines):
    tool = [require_tool("llvm-mc"), "-triple=aarch64", "-mattr=+v8.6a,+fp16fml", "-show-encoding"]
    done = subprocess.run(tool, input="\n".join(lines), capture_output=True, text=True)
    assert done.stderr == ""
    found = re.findall(r"encoding: \[(.*)\]", done.stdout)
    return [int.from_bytes(bytes(int(b, 16) for b in row.split(",")), "little") for row in found]


def samples(row, rng):
    """Each field at both ends of its range and between, with no register named twice."""
    fitting = [[n for n in sorted(NUMBERS | MASKS) if f(n) is not None] for f in row.fields]
    kinds = re.findall(r"(.)<>", row.shape)
    implied = [at for at, f in enumerate(row.fields) if f is field("implied")]
    for position, choices in enumerate(fitting):
        for number in {choices[0], choices[-1], *rng.choices(choices, k=3)}:
            for _ in itertools.count():
                numbers = [rng.choice(others) for others in fitting]
                numbers[position] = number
                for at in implied:
                    numbers[at] = (numbers[at - 1] + 1) % 32
                registers = [n for n, kind in zip(numbers, kinds, strict=True) if kind.isalpha()]
                if len(set(registers)) == len(registers):
                    yield numbers
                    break
    if not fitting:
        yield []


def test_every_row_agrees_with_an_independent_assembler():
    rng, texts, ours = random.Random(0), [], []
    for mnemonic in mnemonics():
        for row in encodings(mnemonic).values():
            for numbers in samples(row, rng):
                # A distance from `.` would wait for the layout, and a bare one does not.
                texts.append(spelt(row.shape.replace(".+", "#"), numbers))
                ours.append(row.encode(numbers))
    pairs = zip(texts, ours, assembled(texts), strict=True)
    assert [(text, hex(a), hex(b)) for text, a, b in pairs if a != b] == []


@pytest.mark.parametrize(("register", "bits", "count"), [("w", 32, 1302), ("x", 64, 5334)])
def test_every_logical_immediate(register, bits, count):
    masks = {
        int((digits[turn:] + digits[:turn]) * (bits // period), 2)
        for period in POWERS[1 : bits.bit_length()]
        for ones in range(1, period)
        for digits in [("1" * ones).zfill(period)]
        for turn in range(period)
    }
    assert len(masks) == count
    row = encodings("and")[f"and {register}<>, {register}<>, #<>"]
    texts = [spelt(row.shape, [1, 2, mask]) for mask in masks]
    assert [row.encode([1, 2, mask]) for mask in masks] == assembled(texts)
    assert {n for n in range(1 << 12) if bitmask(bits, n) is not None} == {
        mask for mask in masks if mask < 1 << 12
    }
