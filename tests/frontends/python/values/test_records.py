"""Arrays with a structured dtype."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.numba import njit

BODY = np.dtype(
    [("tag", "u1"), ("at", "f8", 3), ("mass", "f4"), ("life", [("born", "i2"), ("on", "?")])]
)


def bodies(count):
    made = np.zeros(count, BODY)
    made["tag"], made["mass"] = np.arange(count) % 5, np.arange(count) / 4
    made["at"] = np.arange(3 * count).reshape(-1, 3)
    return made


def updated(items):
    total, heaviest = 0.0, items[0]
    for item in items:
        item["at"] += item["mass"]
        item["life"]["on"] = item["tag"] > 2
        total += item["at"][1]
        if item["mass"] > heaviest["mass"]:
            heaviest = item
    heaviest["tag"] = 99
    items["mass"][1:] = items["mass"][:-1]
    items[1] = items[-1]
    items[2] = 7, np.ones(3), 0.5, (3, True)
    return total, len(items), items.shape, items["at"][1:, 0], heaviest


def selected(items):
    new = np.zeros(2, BODY)
    new["life"]["born"] = 5
    return items[items["tag"] == 1], items[::2], new, items.copy()


@pytest.mark.parametrize("function", [updated, selected])
def test_as_in_numpy(function):
    kernel = fm.kernel(function)
    for count, step in [(9, 1), (9, 1), (9, 1), (300, -2)]:
        ours, theirs = bodies(count)[::step], bodies(count)[::step]
        for found, wanted in zip(kernel(ours), function(theirs), strict=True):
            assert type(found) is type(wanted) and np.array_equal(found, wanted)
            assert np.shares_memory(found, ours) == np.shares_memory(wanted, theirs)
        assert np.array_equal(ours, theirs)


def test_fields_as_attributes():
    @njit
    def grow(items, model):
        for i in range(len(items)):
            items[i].mass += model.mass
        items.tag[:] = 3

    items = bodies(4).view(np.recarray)
    grow(items, bodies(9)[8])
    assert items.mass.tolist() == [2, 2.25, 2.5, 2.75] and (items.tag == 3).all()


def test_a_field_does_not_hide_an_attribute():
    def sizes(items):
        return items.size, items[1].size, items["size"][2]

    items = np.array([(5,), (6,), (7,)], [("size", np.int64)])
    assert fm.kernel(sizes)(items) == sizes(items) == (3, 1, 7)
    assert njit(sizes)(items) == (3, 6, 7)


def test_refusals():
    with pytest.raises(ValueError, match="no field `size`"):
        fm.kernel(lambda items: items["size"])(bodies(3))
    with pytest.raises(TypeError, match="records take no operator"):
        fm.kernel(lambda items: items == items[0])(bodies(3))
    with pytest.raises(TypeError, match="records of numbers"):
        fm.kernel(lambda items: 0)(np.zeros(3, [("x", object)]))
    frozen = bodies(3)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fm.kernel(updated)(frozen)
