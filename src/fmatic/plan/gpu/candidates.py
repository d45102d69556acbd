"""The schedules that tuning tries for a launch: the planner's own, with some numbers changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations, islice, product

from fmatic.plan.gpu.schedules import Scheduler
from fmatic.plan.schedule.script import Candidate
from fmatic.plan.schedule.steps import Bind, Split, Stage, Step, Steps, Unroll

_MOST = 17  # with the planner's own
_NEAR, _FAR = (2, 0.5), (4, 0.25)


def candidates(scheduler: Scheduler) -> list[Candidate]:
    """The nearest first. They have no prices, so all cost the same."""
    usual = scheduler.steps(scheduler.usual)
    for bind in (step for step in usual if isinstance(step, Bind) and step.to == "threads"):
        unrolled = {step.loop for step in usual if isinstance(step, Unroll)}
        usual += tuple(Unroll(loop, 1) for loop in bind.loops[:2] if loop not in unrolled)
    found = dict.fromkeys(_scaled(usual, factors) for factors in _changes(usual))
    return [Candidate(steps, 1.0) for steps in islice(filter(scheduler.is_legal, found), _MOST)]


def _changes(steps: Steps) -> Iterator[dict[Step, float]]:
    """One number at a time, and then two, since a block's threads must match its splits."""
    numbered: list[Step] = [
        x for x in steps if isinstance(x, Split | Unroll) or (isinstance(x, Bind) and x.count)
    ]
    yield {}
    yield from ({step: factor} for step, factor in product(numbered, _NEAR))
    for factors in ((2, 2), (0.5, 0.5), (2, 0.5), (0.5, 2)):
        yield from (dict(zip(pair, factors, strict=True)) for pair in combinations(numbered, 2))
    yield from ({step: factor} for step, factor in product(numbered, _FAR))


def _scaled(steps: Steps, factors: Mapping[Step, float]) -> Steps:
    """The loop over a split's blocks has their size in its name, which has to follow."""
    splits = {
        step: Split(step.loop, max(1, int(step.size * factors.get(step, 1))), spread=step.spread)
        for step in steps
        if isinstance(step, Split)
    }
    names = {old.blocks: new.blocks for old, new in splits.items()}
    found: list[Step] = []
    for step in steps:
        factor = factors.get(step, 1)
        if isinstance(step, Split):
            found.append(splits[step])
        elif isinstance(step, Unroll):
            found += [Unroll(step.loop, int(step.times * factor))] * (step.times * factor >= 2)
        elif isinstance(step, Bind):
            loops = tuple(names.get(loop, loop) for loop in step.loops)
            found.append(Bind(loops, step.to, int(step.count * factor)))
        elif isinstance(step, Stage):
            found.append(Stage(step.array, names.get(step.at, step.at)))
        else:
            found.append(step)
    return tuple(found)
