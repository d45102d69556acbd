"""`--print-after` and `--skip` take every name that `fmatic passes` lists."""

import re

import pytest

from fmatic.cli.main import main
from fmatic.pipeline.passes import BY_NAME

SOURCE = ["ij,j->i", "--arg", "f64[n,3]", "--arg", "f64[3]"]
REQUIRED = ["derive", "rounding", "maths", "convention", "legalise", "strength"]


def test_passes_are_listed_name_first(capsys):
    assert main(["passes"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [*BY_NAME]


@pytest.mark.parametrize("command", ["compile", "opt"])
@pytest.mark.parametrize("target", ["skylake", "sm_90"])
def test_the_ir_is_printed_after_any_pass(command, target, capsys):
    assert main([command, *SOURCE, "--target", target, "--print-after", ",".join(BY_NAME)]) == 0
    headings = re.findall(r"^# after ([\w-]+).*\nfunction", capsys.readouterr().out, re.M)
    assert set(headings) == set(BY_NAME)


@pytest.mark.parametrize("name", BY_NAME)
def test_a_pass_is_skipped_or_says_that_it_cannot_be(name, capsys):
    options = ["--target", "skylake", "--skip", name, "--print-after", name]
    status, (out, error) = main(["compile", *SOURCE, *options]), capsys.readouterr()
    if name in REQUIRED:
        assert status == 1 and f"`{name}` cannot be skipped" in error
    else:
        assert status == 0 and "einsum:" in out and f"# after {name}\n" not in out
