"""Calling kernels: signatures, arguments, safety, and the world that changes between calls."""

import importlib.util
import inspect
import pickle
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fmatic as fm
from fmatic.api.kernel import decision
from tests.harness.kernels import assert_same, check, sample
from tests.harness.needs import require_module

OFTEN = 4  # calls, so that the last ones go through the machine-code entry


@fm.kernel(signature="(n,n),(n,n),(n,n)->(n,n)")
def predict(a, p, q):
    return a @ p @ a.T + q


@fm.kernel(signature="(3),()->(3),()")
def scale(v, by=2.0):
    """Scales a vector."""
    return v * by, v[0] * by


@fm.kernel
def smooth(x, out):
    for i in range(1, len(x)):
        out[i] = 0.5 * (x[i - 1] + x[i])


@pytest.fixture
def translations(monkeypatch):
    made, translate = [], decision.translate
    monkeypatch.setattr(decision, "translate", lambda r: made.append(r) or translate(r))
    return made


def test_a_list_of_arrays_is_served_by_the_entry(monkeypatch):
    first = fm.kernel(lambda arrays: arrays[0] * len(arrays))
    arrays = [sample(3), sample(2)]
    for _ in range(OFTEN):
        first(arrays)
    arrays[0] = sample(3, seed=1)
    with monkeypatch.context() as patch:
        patch.setattr(type(first), "bind", None)
        assert_same(first(arrays), 2 * arrays[0])
    arrays.append(arrays[1])
    assert_same(first(arrays), 3 * arrays[0])


def test_leading_axes_broadcast():
    check(predict, sample(5, 1, 3, 3), sample(4, 3, 3), sample(3, 3).T, ulps=8)
    check(predict, sample(0, 2, 2), sample(2, 2), sample(2, 2))
    check(lambda x, y: x * y if x > 0 else y, sample(2, 70), sample(70), signature="(),()->()")


def test_an_item_has_the_same_bits_anywhere_in_any_batch():
    a, p, q = (sample(1001, 6, 6, dtype="f4", seed=seed) for seed in range(3))
    assert_same(predict(a, p, q)[1000], predict(a[1000], p[1000], q[1000]))


def test_out():
    v = sample(5, 3)
    vectors, firsts = np.full((3, 5), np.nan).T, np.full(5, np.nan, "f4")
    for _ in range(OFTEN):
        results = scale(v, 3, out=(vectors, firsts))
        assert results[0] is vectors and results[1] is firsts
    assert_same((vectors, firsts), (v * 3, (v[:, 0] * 3).astype("f4")))
    assert_same(scale(v, out=(None, firsts))[0], v * 2)


def test_out_may_overlap_an_input():
    v = sample(6, 3)
    expected = v[:-1] * 2
    scale(v[:-1], out=(v[1:], None))
    assert_same(v[1:], expected)


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda: scale(sample(5, 4)), ValueError),
        (lambda: scale(1.0), ValueError),
        (lambda: scale(sample(5, 3), sample(4)), ValueError),
        (lambda: scale(sample(5, 3), out=sample(5, 3)), ValueError),
        (lambda: scale(sample(5, 3), out=(sample(1, 3), None)), ValueError),
        (lambda: scale(sample(5, 3), out=(sample(5, 4), None)), ValueError),
        (lambda: scale(sample(5, 3), out=(sample(5, 3, dtype="i8"), None)), TypeError),
        (lambda: scale(np.array(["a", "b", "c"])), TypeError),
        (lambda: scale(np.ma.ones(3)), TypeError),
        (lambda: scale(), TypeError),
        (lambda: predict(sample(2, 3), sample(3, 3), sample(3, 3)), ValueError),
        (lambda: smooth(sample(3), [0.0] * 3), TypeError),
        (lambda: smooth(sample(3), np.broadcast_to(sample(3), (3,))), ValueError),
        (lambda: fm.kernel(signature="n->n")(scale), ValueError),
        (lambda: fm.kernel(fastmath={"fast", "loose"})(scale), ValueError),
        (lambda: fm.kernel(np.add), fm.CompileError),
    ],
)
def test_bad_arguments(call, kind):
    with pytest.raises(kind):
        call()


def test_an_output_size_is_inferred():
    check(lambda v: np.outer(v, v[1:]).ravel(), sample(4, 3), signature="(n)->(m)")
    check(lambda v: v[1:] - v[:-1], sample(2, 70), signature="(n)->(m)")


def test_a_kernel_with_a_signature_runs_over_stacks_inside_another():
    check(lambda v, w: (scale(v, w), scale(v[0])), sample(4, 3), sample(2, 1))


def test_a_new_number_compiles_only_if_it_sets_a_size(translations):
    kernel, x = fm.kernel(lambda x, by, n: np.ones(n, x.dtype) * x[0] * by), sample(1, dtype="f4")
    for by, n in [(0.5, 2), (0.25, 2), (3.0, 2), (3.0, 2), (3.0, 3)]:
        assert_same(kernel(x, by, n), kernel.py_func(x, by, n))
        if n == 2:
            assert len(translations) == 2
    assert len(translations) == 3


def test_keyword_default_none_and_function_arguments():
    @fm.kernel
    def f(x, /, weights=None, *, g=np.abs, negate=False):
        y = g(x if weights is None else x * weights)
        return -y if negate else y

    x = sample(3)
    for named in [{}, {"weights": x}, {"g": np.floor}, {"g": lambda v: v + 1, "negate": True}]:
        for _ in range(OFTEN):
            assert_same(f(x, **named), f.py_func(x, **named))


def test_an_argument_that_is_returned_is_itself():
    x = sample(3)
    assert fm.kernel(lambda x: x)(x) is x


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x, x),
        lambda x: (x[:-1], x[1:]),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x, x[::-1]),
    ],
)
def test_overlapping_arguments_give_pythons_answer(views):
    @fm.kernel
    def mixed(x, out):
        before = x * 2
        smooth(x, out)
        out += x
        out[:] = out - before

    for _ in range(OFTEN):
        mixed(*map(np.copy, views(sample(100))))
    for _ in range(OFTEN):
        actual, expected = sample(100), sample(100)
        mixed(*views(actual))
        x, out = views(expected)
        before = x * 2
        smooth.py_func(x, out)
        out += x
        out[:] = out - before
        assert_same(actual, expected)


def test_any_layout(guard):
    records = np.zeros(9, [("flag", "u1"), ("value", "f8")])
    records["value"] = sample(9)
    for x in (records["value"], sample(9)[::-1], np.broadcast_to(1.5, 9), sample(9).astype(">f8")):
        out, expected = guard(np.zeros(9)), np.zeros(9)
        smooth(guard(x), out)
        smooth.py_func(x, expected)
        assert_same(out, expected)
    swapped = np.zeros(9, ">f8")
    smooth(x.tolist(), swapped)
    assert (swapped == expected).all()


def load(path, text, **options):
    path.write_text("import numpy as np\nimport fmatic as fm\n" + text, **options)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


WORLD = """
GAIN, TABLE, LIST, OPTIONS, settings = 2.0, np.array([1.0, 2.0]), [1.0], {"k": 1.0}, None
def helper(x, by=1.0):
    return x * by
def other(x, by=1.0):
    return x - by
@fm.kernel
def f(x):
    return helper(x) * GAIN + TABLE[1] + LIST[-1] + OPTIONS["k"] + settings.offset + abs(x)
"""


def test_changes_are_seen_by_the_next_call(tmp_path):
    world = load(tmp_path / "world.py", WORLD)
    world.settings = types.SimpleNamespace(offset=0.0)
    changes = [
        "pass", "GAIN = 3.0", "TABLE[1] = 50", "TABLE = np.array([0, 7])", "TABLE.shape = 2, 1",
        "LIST.append(9.0)", "OPTIONS['k'] = 4.0", "settings.offset = 0.5",
        "helper.__defaults__ = (5.0,)", "helper.__code__ = other.__code__", "helper = other",
        "abs = np.negative",
    ]  # fmt: skip
    for change in changes:
        exec(change, vars(world))
        for _ in range(OFTEN):
            assert world.f(1.5) == world.f.py_func(1.5), change


def test_a_closure_variable_that_changes():
    @fm.kernel
    def f(x):
        return x * gain

    for gain in (1, 2.5):
        assert [f(2) for _ in range(OFTEN)] == [2 * gain] * OFTEN


def test_a_global_array_that_is_also_an_argument(tmp_path):
    world = load(tmp_path / "shared.py", "T = np.ones(9)\ndef f(x):\n    x[1:] = T[:-1] + 1\n")
    fm.kernel(world.f)(world.T)
    assert world.T.tolist() == [1] + [2] * 8


def test_the_source_is_that_of_the_moment_of_decoration(tmp_path):
    world = load(tmp_path / "edited.py", WORLD)
    world.settings = types.SimpleNamespace(offset=0.0)
    (tmp_path / "edited.py").write_text("\n\n" + WORLD.replace("*", "/"))
    assert world.f(1.5) == world.f.py_func(1.5)


def test_source_that_changed_before_decoration_is_refused(tmp_path):
    world = load(tmp_path / "stale.py", WORLD)
    load(tmp_path / "stale.py", WORLD.replace("x - by", "x + by + 0"))
    with pytest.raises(fm.CompileError, match="has changed"):
        fm.kernel(world.other)(1.0)


def test_a_function_with_no_source():
    with pytest.raises(fm.CompileError, match="no source"):
        fm.kernel(eval("lambda x: x"))(1.0)


def test_a_file_with_a_byte_order_mark_and_crlf(tmp_path):
    text = "@fm.kernel\ndef f(é):\n    '''\nnot indented'''\n    return é + \\\n 1\n"
    assert load(tmp_path / "dos.py", text, encoding="utf-8-sig", newline="\r\n").f(1) == 2


def test_compiled_is_called_like_its_source():
    @fm.kernel
    def f(pair, n, flag, g=np.abs, by=2.0):
        return g(np.full(n, pair[0][0] * pair[1] * by)) if flag else np.zeros(n)

    x = -np.ones(2)
    code = fm.compile(f, (x, 3.0), 4, "bool")
    for _ in range(OFTEN):
        assert code((x, 1.0), 4, True, by=5.0).tolist() == [5] * 4
    with pytest.raises(ValueError, match="compiled for other"):
        code((x, 1.0), 5, True)
    out = np.empty((5, 3)), np.empty(5)
    assert fm.compile(scale, "f64[n,3]")(np.ones((5, 3)), out=out)[1] is out[1]
    assert out[1].tolist() == [2] * 5


def test_a_function_that_has_the_name_of_one_in_the_c_library():
    def free(x):
        totals = np.cumsum(x)
        return totals[::-1] * totals

    check(free, sample(10_000))


def test_compiled_refuses_arrays_that_overlap():
    @fm.kernel
    def swapping(u, v):
        for _ in range(3):
            v[1:] = u[:-1]
            u, v = v, u

    x = sample(9)
    with pytest.raises(ValueError, match="must not share memory"):
        fm.compile(swapping, "f64[n]", "f64[n]")(x, x)


def test_it_looks_like_its_function():
    assert (scale.__name__, scale.__doc__) == ("scale", "Scales a vector.")
    assert str(inspect.signature(scale)) == "(v, by=2.0)"


def test_pickles_by_name_or_with_its_source(tmp_path):
    assert pickle.loads(pickle.dumps(smooth)) is smooth
    require_module("cloudpickle")
    script = tmp_path / "script.py"
    script.write_text(
        f"import numpy as np, fmatic as fm, pickle, sys, types\n{WORLD}\n"
        "settings = types.SimpleNamespace(offset=1.0)\n"
        "g = fm.kernel(lambda x: f(x) + 1, signature='()->()')\n"
        "sys.stdout.buffer.write(pickle.dumps(g))\n"
    )
    data = subprocess.run([sys.executable, script], capture_output=True, check=True).stdout
    script.unlink()
    assert pickle.loads(data)(np.ones(2)).tolist() == [9, 9]


def test_first_calls_from_eight_threads():
    kernel, x = fm.kernel(lambda x: x * 2 + 1), sample(100)
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(kernel, [x] * 32):
            assert_same(result, x * 2 + 1)


def test_a_lambda_is_not_mistaken_for_the_one_whose_default_it_is():
    outer = lambda x, inner=fm.kernel(lambda x: x + 1): 2 * x  # noqa: B008, E731  # fmt: skip
    assert outer.__defaults__[0](5) == 6


@pytest.mark.skipif(sys.flags.dev_mode, reason="development mode keeps every frame")
@pytest.mark.parametrize("use", [lambda kernel: kernel(3), lambda kernel: fm.compile(kernel, 3)])
def test_a_refusal_is_not_buried_under_the_compilers_frames(use):
    @fm.kernel
    def rows(n):
        found = []
        for i in range(n):
            found.append([i])
        return len(found)

    with pytest.raises(fm.CompileError, match="one flat list") as caught:
        use(rows)
    assert len(caught.traceback) <= 5


def test_appending_to_an_argument_says_what_became_of_the_list():
    with pytest.raises(fm.CompileError, match="passed in becomes an array"):
        fm.kernel(lambda items: items.append(1.0))([2.0])


@pytest.mark.parametrize("n", [3, 200])
def test_an_item_may_be_returned_as_a_comprehension(n):
    doubled = fm.kernel(lambda x: [2 * x[i] for i in range(len(x))], signature="(n)->(n)")
    x = np.arange(5.0 * n).reshape(5, n)
    assert_same(doubled(x), 2 * x)
