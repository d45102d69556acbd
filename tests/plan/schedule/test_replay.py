"""A schedule is printed, edited and replayed; and an illegal step is an error that says why."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.analysis.frames import STACK_BUDGET
from fmatic.cli.main import main
from fmatic.frontends.einsum.program import einsum_program
from fmatic.pipeline import driver
from fmatic.plan.schedule import tiling
from fmatic.targets import lookup

PRODUCT = "ik,kj->ij", "f64[m,p]", "f64[p,n]"
BLOCKED = """
nest 1
  split j 16
  split k 8
  reorder j/16, k/8, i, j
  stage x1 at=k/8 layout=k,j pad=64
"""


def test_a_schedule_gives_its_code_again(target):
    made = fm.compile(*PRODUCT, target=target.name)
    again = fm.compile(*PRODUCT, target=target.name, schedule=made.schedule)
    assert (again.asm, again.schedule) == (made.asm, made.schedule)


@pytest.mark.parametrize("text", [BLOCKED, "nest 1\nkeep", "nest 1", "nest 1\nunroll i 2"])
@pytest.mark.parametrize("size", [0, 1, 21, 200])  # the last is long enough for threads
def test_other_steps_give_other_code_and_the_same_bits(text, size):
    usual, made = fm.compile(*PRODUCT), fm.compile(*PRODUCT, schedule=text)
    a, b = np.random.default_rng(0).random((2, size, size))
    np.testing.assert_array_equal(made(a, b), usual(a, b))
    assert made.asm != usual.asm
    for step in text.split("\n")[2:]:
        assert made.schedule.count(step) >= 1 + (size == 200)


@fm.kernel
def running(x, out):
    total = 0.0
    for i in range(len(out)):
        total += x[i]
        out[i] = total


@fm.kernel
def scaled(a, c):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] *= c[j]


RUNNING, SCALED = (running, "f64[n]", "f64[n]"), (scaled, "f64[m,n]", "f64[n]")
SQUARE = "ik,kj->ij", "f64[7,7]", "f64[7,7]"
DOT = "i,i->", "f64[1000]", "f64[1000]"


@pytest.mark.parametrize(
    ("source", "steps", "reason"),
    [
        (PRODUCT, "vectorise z 4", "no loop `z`, only i, j, k"),
        (PRODUCT, "vectorise j 3", "hold 2, 4"),
        (PRODUCT, "reorder k, i, j", "each independent outer loop once: i, j"),
        (PRODUCT, "partial_sums k 4", "rounding, since the sum over `k` adds its terms one after"),
        (PRODUCT, "unroll i 900\nunroll j 900", "over 40,000 operations"),
        (PRODUCT, "split j 8\nunroll i 2", "belongs to one of the nests"),
        (PRODUCT, "split k 8", "must say where `k/8` goes"),
        (PRODUCT, "split j 8\nreorder j, i, j/8", "`j/8` holds a loop before it"),
        (PRODUCT, "stage y", "no array `y`"),
        (PRODUCT, "bind i threads", "no such step"),
        (PRODUCT, "keep\nnest 1.7", "has no nest 1.7"),
        (RUNNING, "vectorise i 4", "must run in their order"),
        (RUNNING, "split i 4", "no independent outer loop|must say where"),
        (SCALED, "split j 4 overlap", "may run twice"),
        (SCALED, "split i 4\nstream a i/4", "none read it"),
        (DOT, "vectorise i 4 alternate\npartial_sums i 32", "would change the rounding"),
        (SQUARE, "vectorise j, i 4 span=2 pitch=3", "`pitch` must be what `whole` leaves"),
        (PRODUCT, "broadcast x0 50", "only vectors have broadcasts"),
        (DOT, "keep", r"the sum over `i` keeps \d+ partial sums"),
    ],
)
def test_an_illegal_step_is_refused(source, steps, reason):
    with pytest.raises(fm.CompileError, match=reason) as raised:
        fm.compile(*source, target="x86-64-v3", schedule=f"nest 1\n{steps}")
    assert raised.value.location.file == "schedule"


def long_item(a, b):
    return np.linalg.solve(a @ a.T + np.eye(8), b) + np.linalg.eigvalsh(a + a.T)


def test_the_tile_of_a_long_item_is_not_refused_for_its_size():
    source = fm.kernel(long_item, signature="(8,8),(8)->(8)"), "f64[n,8,8]", "f64[n,8]"
    made = fm.compile(*source, target="x86-64-v4")
    assert fm.compile(*source, target="x86-64-v4", schedule=made.schedule).asm == made.asm


def test_the_planners_own_tile_is_replayed_whatever_its_size(monkeypatch):
    monkeypatch.setattr(tiling, "MOST_OPERATIONS", 1)
    made = fm.compile(*SCALED, target="x86-64-v3")
    assert fm.compile(*SCALED, target="x86-64-v3", schedule=made.schedule).asm == made.asm
    with pytest.raises(fm.CompileError, match="operations"):
        fm.compile(*SCALED, target="x86-64-v3", schedule="nest 1\nunroll i 7")


def test_the_error_shows_the_line():
    with pytest.raises(fm.CompileError) as raised:
        fm.compile(*PRODUCT, schedule="nest 1\n  unroll i 2\n  vectorise q 4  # mine")
    assert str(raised.value).startswith("schedule:3: error: `vectorise q 4` is not legal in nest 1")


def test_the_command_line_writes_and_reads_schedules(tmp_path, capsys):
    source, path = ["compile", PRODUCT[0], "--arg", PRODUCT[1], "--arg", PRODUCT[2]], tmp_path / "s"
    assert main([*source, "--emit", "schedule", "-o", str(path)]) == 0
    assert path.read_text() == fm.compile(*PRODUCT).schedule
    path.write_bytes(b"\xef\xbb\xbf" + BLOCKED.replace("\n", "\r\n").encode())
    assert main([*source, "--schedule", str(path)]) == 0
    assert capsys.readouterr().out == fm.compile(*PRODUCT, schedule=BLOCKED).asm


def test_a_packed_panel_adds_no_parameter_to_an_exported_product():
    made = fm.compile("ik,kj->ij", "f64[700,700]", "f64[700,700]", target="x86-64-v3")
    assert "stage x1" in made.schedule and "malloc" in made.asm
    assert not made.code.sites


@pytest.mark.parametrize("shape", [(130, 140, 150), (40, 1300, 70)])
@pytest.mark.parametrize("orders", ["CC", "FC", "CF"])
def test_a_large_product_is_blocked(shape, orders):
    @fm.kernel
    def layer(a, b, bias):
        return np.maximum(a @ b + bias, 0)

    numbers, (m, p, n) = np.random.default_rng(1), shape
    a, b = (numbers.integers(-4, 5, size).astype("f8") for size in [(m, p), (p, n)])
    a, b = a.copy(orders[0]), b.copy(orders[1])
    np.testing.assert_array_equal(layer(a, b, b[0]), layer.py_func(a, b, b[0]))
    schedule = fm.compile(layer, *["f64[1500,1500]"] * 2, "f64[1500]", target="znver3").schedule
    assert schedule.count("split") >= 3 and "stage b" in schedule


def test_a_panel_of_unknown_depth_is_bounded():
    source = fm.kernel(lambda x0, x1: x0 @ x1), *PRODUCT[1:]
    made = fm.compile(*source, target="znver5")
    assert "stage x1" in made.schedule and "16 most=4096" in made.schedule
    product = fm.compile(*source)
    for m, p, n in [(20, 5000, 3), (3, 40, 70), (20, 40, 70)]:
        a, b = np.arange(m * p).reshape(m, p) % 7.0, np.arange(p * n).reshape(p, n) % 5.0
        np.testing.assert_array_equal(product(a, b), a @ b)


def test_a_panel_does_not_go_in_a_large_frame():
    module = einsum_program("ik,kj->ij", "f64[700,700]", "f64[700,700]").module
    module.functions["einsum"].large_frame = True  # as a C function's is
    code = driver.compile_module(module, lookup("x86-64-v3"))
    assert "stage x1" in code.schedule and code.largest_frame <= 2 * STACK_BUDGET


def test_a_distributed_part_follows_a_subscript_that_it_computes():
    @fm.kernel(signature="(n,n)->(n,n)")
    def shifted(a):
        largest = a.max(axis=-1)
        return a + largest[np.argmax(largest) % len(largest)]

    a = np.random.default_rng(0).random((33, 3, 3))
    steps = "nest 1\n  split item 16\n  distribute item"
    assert (fm.compile(shifted, a, schedule=steps)(a) == shifted.reference(a)).all()
