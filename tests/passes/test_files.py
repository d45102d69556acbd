"""File tests: what each pass does to a small function.

`NAME/CASE.fm` goes through the pass NAME, and must come out as `NAME/CASE.out`. A comment
`# target: T` picks the target. `make refresh` writes every `.out` anew, or with `ARGS="-k NAME"`
those of one pass; read the difference. The interpreter must get one result from both files.
"""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fmatic.ir import remarks
from fmatic.ir.interpret import CheckFailed, interpret
from fmatic.ir.parser import parse_module, parse_program
from fmatic.ir.printer import to_text
from fmatic.ir.types import PTR
from fmatic.late import load
from fmatic.pipeline import driver
from fmatic.pipeline.options import default_options
from fmatic.pipeline.passes import BY_NAME
from fmatic.pipeline.table import Pass
from fmatic.targets import lookup

FOLDER = Path(__file__).parent
CASES = sorted(FOLDER.glob("*/*.fm"))
# The starts of the cases that the interpreter cannot compare, and why.
INCOMPARABLE = {
    "block-sums/long_sum": "it takes too long",
    "convention/": "the parameters change",
    "derive/": "its input cannot run",
    "outline/": "its output calls the runtime",
    "polls/": "its output calls the runtime",
    "reciprocals/": "it approximates",
}


def label(case):
    return f"{case.parent.name}/{case.stem}"


COMPARABLE = [case for case in CASES if not label(case).startswith(tuple(INCOMPARABLE))]


def output_of(name, text):
    """The IR afterwards, below what the pass would tell `explain`."""
    module = parse_module(text)
    target = re.search(r"^# target: (\S+)", text, re.M)
    signature = parse_program(text).signature if "\nsignature " in text else None
    options = replace(default_options(), threaded=signature, poll="poll")
    with remarks.collecting() as said:
        driver.run_passes([BY_NAME[name]], module, lookup(target[1] if target else "avx2"), options)
    return "".join(f"# {remark.text}\n" for remark in said) + to_text(module)


@pytest.mark.parametrize("case", CASES, ids=label)
def test_a_pass_gives_the_expected_ir(case):
    text, expected = case.read_text("utf-8"), case.with_suffix(".out")
    found = output_of(case.parent.name, text)
    assert found != to_text(parse_module(text)), "a file test should show its pass at work"
    if os.environ.get("FMATIC_TEST_REFRESH"):
        expected.write_text(found, "utf-8")
    assert expected.exists(), f"`make refresh` writes {expected.name}"
    assert found == expected.read_text("utf-8"), "if the change is meant, run `make refresh`"


def outcome(module, name, count):
    """Of a call with `count` for each integer, and small whole numbers that no sum rounds."""
    numbers = np.random.default_rng(0)
    arguments = [
        numbers.integers(1, 4, 1 << 15).astype("f8")
        if param.type is PTR
        else np.full(param.type.lanes, 2.0 if param.type.is_float else count).squeeze()[()]
        for param in module.functions[name].params
    ]
    try:
        return interpret(module, name, *arguments), arguments
    except CheckFailed as failure:
        return str(failure), arguments


@pytest.mark.parametrize("case", COMPARABLE, ids=label)
def test_a_pass_keeps_the_meaning(case):
    before, after = (parse_module(x.read_text("utf-8")) for x in (case, case.with_suffix(".out")))
    for name in [name for name, function in before.functions.items() if function.exported]:
        for count in 0, 1, 6:
            np.testing.assert_equal(outcome(after, name, count), outcome(before, name, count))


def test_every_pass_opens_with_code_before_and_after():
    homes = {load(row.home).__module__ for row in BY_NAME.values() if isinstance(row, Pass)}
    assert [home for home in homes if "→" not in sys.modules[home].__doc__] == []


def test_every_pass_has_a_file_test():
    assert {case.parent.name for case in CASES} == set(BY_NAME), "see tests/passes/test_files.py"
