"""Networks move the right elements, and touch nothing that they may not."""

import random

import pytest

from fmatic.ir.core import Value
from fmatic.ir.types import F32, vector
from fmatic.plan.vectorise.network import Given, Load, Shuffle, load_network, store_network


def lanes_of(node, given, read):
    if isinstance(node, Given):
        return given[node]
    if isinstance(node, Load):
        read.update(range(node.start, node.start + node.count))
        return [node.start + n if n < node.count else None for n in range(node.lanes)]
    assert node.a.lanes == node.b.lanes
    both = lanes_of(node.a, given, read) + lanes_of(node.b, given, read)
    return [None if pick < 0 else both[pick] for pick in node.picks]


def shuffles(nodes):
    found, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, Shuffle) and node not in found:
            found.add(node)
            pending += [node.a, node.b]
    return len(found)


def random_maps(rng, width):
    """As tiles give them: rows of a few lanes, at steps, with idle lanes at the end."""
    row = rng.choice([1, 2, 3, 4, 5, width])
    inner, outer = rng.choice([0, 1, 1, 2, 3, -1, 9]), rng.choice([0, 1, 3, 4, 7, 36, -5])
    pitch = rng.choice([row, 4]) if row <= 4 else row
    busy = rng.choice([width, width, rng.randint(1, width)])
    shape = [
        n % pitch * inner + n // pitch * outer if n < busy and n % pitch < row else None
        for n in range(width)
    ]
    step = rng.choice([1, 1, 3, width, 50])
    return [
        tuple(None if at is None else at + step * n for at in shape)
        for n in range(rng.randint(1, 10))
    ]


@pytest.mark.parametrize(("width", "half"), [(2, 0), (4, 0), (4, 2), (8, 0), (8, 4), (16, 0)])
def test_loads(width, half):
    rng = random.Random(width + half)
    for _ in range(400):
        maps, read = random_maps(rng, width), set()
        for lanes, node in zip(maps, load_network(maps, half or 2, bool(half)), strict=True):
            got = lanes_of(node, {}, read)
            assert all(at in (None, found) for at, found in zip(lanes, got, strict=True)), maps
        elements = [at for lanes in maps for at in lanes if at is not None]
        assert min(elements) <= min(read) and max(read) <= max(elements), maps


@pytest.mark.parametrize(("width", "half"), [(2, 0), (4, 0), (4, 2), (8, 0), (8, 4), (16, 0)])
def test_stores(width, half):
    rng = random.Random(width + half)
    for _ in range(600):
        maps = random_maps(rng, width)
        elements = [at for lanes in maps for at in lanes if at is not None]
        if len(set(elements)) < len(elements):
            continue
        given = {Given(Value(vector(F32, width))): list(lanes) for lanes in maps}
        memory = {}
        for start, filled, node in store_network(
            list(zip(given, maps, strict=True)), half or 2, bool(half)
        ):
            memory.update(enumerate(lanes_of(node, given, set())[:filled], start))
        assert memory == {at: at for at in elements}, maps


@pytest.mark.parametrize("width", [4, 8, 16])
def test_a_transposition_shares_its_stages(width):
    maps = [tuple(column + 100 * row for row in range(width)) for column in range(width)]
    assert shuffles(load_network(maps, 4, False)) == width * (width.bit_length() - 1)
