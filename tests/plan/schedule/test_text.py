"""The text of steps, and what each kind of step must have: a sample, a meaning and its docs."""

from dataclasses import replace
from pathlib import Path

import pytest

import fmatic as fm
from fmatic.plan.schedule import steps
from fmatic.plan.schedule.text import nest_text, parse

SAMPLES = (
    steps.Keep(),
    steps.Screen("i", 32),
    steps.Split("j", 256, overlap=True),
    steps.Reorder(("j/256", "i", "j.2")),
    steps.Distribute("n"),
    steps.Stage("arg1", at="j/256", layout=("k", "j"), pad=64),
    steps.Stream("arg2", "n/16"),
    steps.IfCount("k", 16, most=4096),
    steps.IfCrowded("arg2"),
    steps.Vectorise(("j", "i"), 8, span=2),
    steps.Unroll("k", 4),
    steps.PartialSums("k", 32),
    steps.Broadcast("arg0", 60),
    steps.Tail("j", masked=True),
    steps.Prefetch("arg0", "n", 3),
    steps.Bind(("i",), "threads", count=256),
)


def test_every_kind_of_step_is_read_back():
    assert {step.verb for step in SAMPLES} == set(steps.VERBS), "add a new step to SAMPLES"
    assert parse(nest_text("nest 1.2", SAMPLES, "a\ncomment"))["nest 1.2"].steps == SAMPLES


@pytest.mark.parametrize("step", [x for x in SAMPLES if vars(x)], ids=lambda step: step.verb)
def test_no_kind_of_step_is_ignored(step):
    """One that no code reads would pass even with a name that the nest lacks."""
    field, name = next(iter(vars(step).items()))
    step = replace(step, **{field: "absent" if isinstance(name, str) else ("absent",)})
    with pytest.raises(fm.CompileError, match="is not legal in nest 1"):
        fm.compile("ik,kj->ij", "f64[8,8]", "f64[8,8]", schedule=nest_text("nest 1", (step,)))


def test_every_kind_of_step_is_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs" / "schedules.md").read_text("utf-8")
    assert [verb for verb in steps.VERBS if f"`{verb}" not in manual] == []


def test_spacing_comments_and_line_ends_do_not_matter():
    text = "\ufeff# mine\r\n\r\nnest   1\r\n\tstage a  at = i layout=k , j # packed\r\n"
    assert parse(text)["nest 1"].steps == (steps.Stage("a", "i", ("k", "j")),)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("split i 4", 1, "must follow a heading"),
        ("nest 1\nfuse i j", 2, "`fuse` is no step"),
        ("nest 1\nsplit i", 2, "split LOOP SIZE"),
        ("nest 1\nsplit i 0", 2, "`size` must be from 1"),
        ("nest 1\nsplit i -4", 2, "`size` must be from 1"),
        ("nest 1\nsplit i 4 overlap=1", 2, "does not belong"),
        ("nest 1\nkeep\nkeep", 3, "stands twice"),
        ("nest 1\nnest 1", 2, "stands twice"),
    ],
)
def test_a_bad_line_is_named(text, line, words):
    with pytest.raises(fm.CompileError, match=words) as raised:
        parse(text)
    assert raised.value.location.line == line
