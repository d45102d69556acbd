"""Choosers of schedules, for `with_options(schedule=...)`.

They are dataclasses because the disk cache tells options apart by how they print.
"""

import random
from dataclasses import dataclass

from fmatic.plan.schedule import steps as s

_SIZES = (1, 2, 2, 3, 4, 4, 5, 8, 16)
_DEEPEST = 3  # nests within restructured nests


@dataclass(frozen=True)
class NthBest:
    """Passes over the `n` candidates of each nest that the model likes best."""

    n: int

    def __call__(self, offer):
        candidates = offer.candidates() if self.n else ()
        return candidates[self.n % len(candidates)].steps if candidates else None


@dataclass(frozen=True)
class RandomSteps:
    """Makes steps up blindly, and takes the first that the planner calls legal."""

    seed: int
    tries: int = 25

    def __call__(self, offer):
        source = random.Random(f"{self.seed} {offer.nest}")
        if source.random() < 0.15 or not offer.loops:
            return NthBest(source.randrange(30))(offer)
        if offer.is_legal(screen := (s.Screen(offer.loops[0], source.choice([2, 8, 32])),)):
            return screen
        restructures = source.random() < 0.7 / len(offer.nest.split(".")) ** 2
        make = _restructuring if restructures and offer.nest.count(".") < _DEEPEST else _tile
        made = (tuple(dict.fromkeys(make(source, offer))) for _ in range(self.tries))
        return next(filter(offer.is_legal, made), None)


def _some(source, things, share):
    return [thing for thing in things if source.random() < share]


def _tile(source, offer):
    loops, pick = offer.loops, source.choice
    for step in pick(offer.candidates()).steps if source.random() < 0.3 else ():
        yield from [step] * (source.random() < 0.8)
    if len(offer.band) > 1 and source.random() < 0.5:
        yield s.Reorder(tuple(source.sample(offer.band, len(offer.band))))
    if source.random() < 0.8:
        lanes = tuple(source.sample(loops, min(len(loops), pick([1, 1, 1, 2, 2, 3]))))
        shape = (
            [pick(_SIZES), pick([0, 0, 1, 2, 3, 4, 5]), pick([0, 0, 0, 4, 8])] if lanes[1:] else []
        )
        flags = dict.fromkeys(_some(source, ["overlap", "alternate"], 0.15), True)
        yield s.Vectorise(lanes, pick([2, 4, 4, 8, 8, 16]), *shape, **flags)
        if source.random() < 0.3:
            yield s.Tail(lanes[-1], pick([0, 0, 4, 8, 16]), source.random() < 0.6)
    for loop in _some(source, loops, 0.35):
        if source.random() < 0.15:
            yield s.PartialSums(loop, pick([2, 4, 8, 16]))
        else:
            yield s.Unroll(loop, pick(_SIZES[:-2]), pick([0] * 7 + [4]))
    for array in _some(source, offer.arrays, 0.2):
        yield s.Broadcast(array, pick([1, 30, 60, 100]))
    if offer.arrays and source.random() < 0.05:
        yield s.Prefetch(pick(offer.arrays), pick(loops), pick(_SIZES), pick(["", *loops]))


def _restructuring(source, offer):
    loops, pick = offer.loops, source.choice
    if offer.band and offer.arrays and source.random() < 0.1:
        size = pick([3, 16, 40])
        yield s.Split(offer.band[0], size)
        yield s.Stream(pick(offer.arrays), f"{offer.band[0]}/{size}")
        return
    splits = [
        s.Split(loop, pick(_SIZES), source.random() < 0.15, source.random() < 0.1)
        for loop in _some(source, loops, 0.4) + _some(source, loops, 0.05)
    ]
    yield from splits
    blocks = [f"{split.loop}/{split.size}" for split in splits]
    others = [loop for loop in loops if loop not in offer.band]
    order = source.sample(blocks, len(blocks)) + source.sample(offer.band, len(offer.band))
    for loop in _some(source, others, 0.2):
        order.insert(source.randint(0, len(order)), loop)
    if order and source.random() < 0.8:
        order.insert(source.randrange(len(order)), order.pop(source.randrange(len(order))))
        yield s.Reorder(tuple(order))
    for array in _some(source, offer.arrays, 0.35):
        layout = tuple(source.sample(loops, source.randint(0, len(loops))))
        how = pick([0, 0, 8, 64]), pick([0, 0, 0, 1, 2])
        yield s.Stage(array, pick(["", *order]), layout, *how)
    yield from map(s.Distribute, _some(source, loops, 0.1))
    yield from (s.IfCount(loop, pick(_SIZES), pick([0, 9])) for loop in _some(source, loops, 0.03))
    yield from map(s.IfCrowded, _some(source, offer.arrays, 0.03))
