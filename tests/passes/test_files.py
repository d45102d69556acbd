"""File tests: what each pass does to a small function.

`NAME/CASE.fm` goes through the pass NAME, and must come out as `NAME/CASE.out`. A comment
`# target: T` picks the target. `make refresh` writes every `.out` anew; read the difference.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from fmatic.ir import remarks
from fmatic.ir.parser import parse_module, parse_program
from fmatic.ir.printer import to_text
from fmatic.pipeline import driver
from fmatic.pipeline.options import default_options
from fmatic.pipeline.passes import BY_NAME
from fmatic.targets import lookup

FOLDER = Path(__file__).parent
CASES = sorted(FOLDER.glob("*/*.fm"))


def output_of(name, text):
    """The IR afterwards, below what the pass would tell `explain`."""
    module = parse_module(text)
    target = re.search(r"^# target: (\S+)", text, re.M)
    signature = parse_program(text).signature if "\nsignature " in text else None
    options = replace(default_options(), threaded=signature, poll="poll")
    with remarks.collecting() as said:
        driver.run_passes([BY_NAME[name]], module, lookup(target[1] if target else "avx2"), options)
    return "".join(f"# {remark.text}\n" for remark in said) + to_text(module)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.stem}")
def test_a_pass_gives_the_expected_ir(case):
    text, expected = case.read_text("utf-8"), case.with_suffix(".out")
    found = output_of(case.parent.name, text)
    assert found != to_text(parse_module(text)), "a file test should show its pass at work"
    if os.environ.get("FMATIC_TEST_REFRESH"):
        expected.write_text(found, "utf-8")
    assert expected.exists(), f"`make refresh` writes {expected.name}"
    assert found == expected.read_text("utf-8"), "if the change is meant, run `make refresh`"


def test_every_pass_has_a_file_test():
    assert {case.parent.name for case in CASES} == set(BY_NAME), "see tests/passes/test_files.py"
