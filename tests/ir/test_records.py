"""The shared initialiser of records does what a dataclass's own would."""

import pickle
from dataclasses import KW_ONLY, field, replace

import pytest

from fmatic.ir.records import NamedTuple, record


def declared():
    @record
    class Point:
        x: int
        y: int = 2
        _: KW_ONLY
        tags: list = field(default_factory=list)

    return Point


def test_the_first_instance_is_like_the_thousandth():
    point = declared()
    made = [replace(point(1, tags=[3]), y=5) for _ in range(1000)]
    assert {(each.x, each.y, *each.tags) for each in made} == {(1, 5, 3)}
    fresh = declared()
    assert fresh(1).tags is not fresh(1).tags


@pytest.mark.parametrize(
    ("args", "kwargs"), [((), {}), ((1, 2, []), {}), ((1,), {"x": 1}), ((1,), {"z": 1})]
)
def test_wrong_arguments_are_refused(args, kwargs):
    with pytest.raises(TypeError, match="argument"):
        declared()(*args, **kwargs)


class Span(NamedTuple):
    start: int
    stop: int = 9

    @property
    def length(self):
        return self.stop - self.start


def test_a_named_tuple_has_its_defaults_and_methods():
    assert pickle.loads(pickle.dumps(Span(1)._replace(start=4))).length == 5
