import itertools
import random

import numpy as np
import pytest

from fmatic.frontends.einsum.subscripts import (
    dot_subscripts,
    label_extents,
    matmul_subscripts,
    parse,
)


def outcome(function, *args):
    try:
        return function(*args)
    except ValueError:
        return "refused"


def result_shape(subscripts, shapes):
    extents = label_extents(subscripts, shapes)
    return tuple(extents[label] for label in subscripts.output)


def test_random_text_is_read_or_refused_as_numpy_does():
    source = random.Random(0)
    pieces = [*"iiijjjKK ,,", "...", "...", "->", "->", ".", "-", "1"]
    accepted = 0
    for _ in range(20_000):
        text = "".join(source.choices(pieces, k=source.randint(0, 7)))
        count = text.count(",") + source.choice([1] * 9 + [2])
        shapes = [source.choices([1, 2, 2, 3], k=source.randint(0, 3)) for _ in range(count)]
        ours = outcome(lambda t, s: result_shape(parse(t, list(map(len, s))), s), text, shapes)
        theirs = outcome(lambda t, s: np.einsum(t, *map(np.ones, s)).shape, text, shapes)
        assert ours == theirs, (text, shapes)
        accepted += ours != "refused"
    assert accepted > 500


@pytest.mark.parametrize(
    ("subscripts", "function"), [(matmul_subscripts, np.matmul), (dot_subscripts, np.dot)]
)
def test_products_have_numpys_shapes(subscripts, function):
    shapes = [shape for rank in range(4) for shape in itertools.product([1, 2, 3], repeat=rank)]
    for pair in itertools.product(shapes, shapes):
        ours = outcome(lambda p: result_shape(subscripts(*map(len, p)), p), pair)
        assert ours == outcome(lambda p: function(*map(np.ones, p)).shape, pair), pair


def test_run_time_extents_that_must_agree_are_reported():
    pairs = []
    shapes = [("m", "n"), (4, 1)]
    extents = label_extents(parse("ij,ji", [2, 2]), shapes, lambda *pair: pairs.append(pair))
    assert extents == {"i": "m", "j": 4}
    assert pairs == [("n", 4)]
    with pytest.raises(ValueError, match="axis 'j' needs matching sizes, and has n and 4"):
        label_extents(parse("ij,ji", [2, 2]), shapes)
