"""Broadcasts are shared between the load ports and the permutes, and rows are packed tightly."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.plan.vectorise.broadcasts import shared_out
from tests.plan.vectorise.test_network import lanes_of

STACK = "nij,njk->nik"


def compiled(element, size, target, **options):
    type = f"{element}[n,{size},{size}]"
    return fm.compile(STACK, type, type, target=target, **options)


@pytest.mark.parametrize(("percent", "changed"), [(100, 0), (68, 8), (36, 16), (1, 24)])
def test_scalars_come_from_windows_within_their_run(percent, changed):
    nodes, read = shared_out([(at,) for at in range(25)], 8, percent), set()
    assert len(nodes) == changed
    assert all(lanes_of(node, {}, read) == [*lanes] for lanes, node in nodes.items())
    assert read <= set(range(25))


def test_pairs_are_blended():
    maps = [(at,) * 3 + (at + 3,) * 3 + (None,) * 2 for at in range(4)]
    nodes = shared_out(maps, 8, 50)
    assert len(nodes) == 2
    assert all(lanes_of(node, {}, set()) == [*lanes] for lanes, node in nodes.items())


def test_the_step_is_taken_only_where_permutes_have_a_port_to_spare():
    assert "broadcast x0" in compiled("f64", 7, "znver5").schedule
    assert "broadcast" not in compiled("f64", 7, "icelake-server").schedule
    assert "broadcast" not in compiled("f64", 4, "znver3").schedule


def test_leftover_columns_of_several_rows_share_vectors():
    assert "span=3 pitch=10 whole=16" in compiled("f32", 26, "znver5").schedule


@pytest.mark.parametrize(
    "steps",
    [
        "vectorise k 4\nunroll i 7\nunroll j 7\nbroadcast x0 40",
        "vectorise k, i 4 span=4 pitch=3 whole=4",
        "vectorise k, i 4 span=2 pitch=2\nunroll j 7\nbroadcast x0 50",
    ],
)
def test_neither_changes_a_bit(steps):
    a, b = np.random.default_rng(0).random((2, 5, 7, 7), np.float32)
    made = compiled("f32", 7, None, schedule=f"nest 1\n{steps}")
    np.testing.assert_array_equal(made(a, b), fm.einsum(STACK, a, b))
