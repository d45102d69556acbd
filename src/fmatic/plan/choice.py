"""What the planner weighs against each other, and where it stands while it does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from fmatic.ir.builder import Builder
from fmatic.ir.core import Op
from fmatic.ir.records import NamedTuple
from fmatic.plan.cost.estimate import score
from fmatic.plan.schedule.rounding import Orders
from fmatic.plan.schedule.steps import Steps


class Choice(NamedTuple):
    """A way to run some operations. Nothing changes until `emit`."""

    cycles: float  # in the core
    size: float  # instructions
    emit: Callable[[Builder], None]
    memory: Mapping[str, float]  # cycles, by the level that the data comes from
    orders: Orders  # of the sums whose terms it does not add one after another
    steps: Steps = ()  # where it is a way to run one nest

    @property
    def score(self) -> float:
        return score(self.cycles, self.size, self.memory)


class Place(NamedTuple):
    """Where some operations stand in the function, and in its schedule."""

    names: Iterator[str]  # for the nests among them
    obeys: bool = True  # the script; False while the planner tries out steps of its own
    orders: Orders | None = None  # that sums must have, where that is settled
    disjoint: bool = False
    enclosing: Op | None = None  # the loop around them
    runs: float = 1.0  # in one call
    is_outermost: bool = True
    depth: int = 0  # how many restructured nests they are a part of
