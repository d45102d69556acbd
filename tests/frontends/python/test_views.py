"""Views and copies are NumPy's, inside a kernel and in its results, at every size."""

import gc
import tracemalloc

import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import check, sample
from tests.harness.numpy_calls import LAYOUTS, assert_same_memory, check_views
from tests.harness.random_kernels import from_text
from tests.harness.random_view_kernels import random_view_kernel


def function(parameters, *lines):
    return from_text("\n    ".join([f"def f({parameters}):", *lines]) + "\n")


def same_as_python(kernel, make):
    """On arguments that keep their layouts. A third call is served by the call entry."""
    for _ in range(3):
        ours, theirs = make(), make()
        found, expected = (kernel(*ours), ours), (kernel.py_func(*theirs), theirs)
        np.testing.assert_equal(found, expected)
        assert_same_memory(found, expected)


@pytest.mark.parametrize("shape", [(2, 4), (100, 98)])
@pytest.mark.parametrize("layout", ["C", "F", "spaced", "cropped"])
@pytest.mark.parametrize(
    "lines",
    [
        ["for v in a.flat:", "    a[-1, -1] += v % 3"],
        ["r = a.reshape(-1)", "a[0, 0] = 77", "return r[0]"],
        ["r = a.ravel()", "r[1] = 77"],
        ["t = a.T * 2", "r = t.ravel()", "r += 1", "return t"],
        ["t = a.astype(np.float32)", "t.reshape(2, -1)[0] = 5", "return t"],
        ["np.ascontiguousarray(a)[0] = 3"],
    ],
)
def test_a_write_shows_where_numpy_shows_it(lines, layout, shape):
    same_as_python(fm.kernel(function("a", *lines)), lambda: [LAYOUTS[layout](sample(*shape))])


def test_one_kernel_tells_apart_layouts_that_share_their_types():
    kernel = fm.kernel(function("a", "a.reshape(-1)[:] = 1", "return a + 1"))
    memory = np.zeros((400, 400))
    views = [lambda m: m[:100, :200], lambda m: m.reshape(-1, 200)[:100], lambda m: m[:100, :200]]
    views += [lambda m: m[:200:2, ::2], lambda m: m[::-4, :200]]
    for view in views:
        same_as_python(kernel, lambda view=view: [view(memory.copy())])


@pytest.mark.parametrize("n", [8, 200])
@pytest.mark.parametrize(
    "lines",
    [
        ["return u[1:-1]"],
        ["return u[::-2], u, u[None]"],
        ["return u[:k]"],
        ["return u[: int(abs(u[0]) * 3)]"],
        ["t = u * 2", "return t, t[1:], t.reshape(2, -1).T"],
        ["t = u * 2", "return t[:k], t[k - 1 :]"],
        ["return u[1:] if k else v[:-1]"],
        ["return u if k else v"],
        ["if k > 1:", "    return u[::-1]", "return u * 2"],
        ["for _ in range(k):", "    u = u * 0.5", "return u, u[1:]"],
        ["for _ in range(9):", "    if u[0] < k:", "        break", "    u = u - 1", "return u"],
        ["w = np.ones_like(u)", "for _ in range(k):", "    u, w = w, u", "return u, w[1:]"],
        ["t = u * 2", "w = t if k else t + 1", "return t, w"],
        ["w = t = u * 2", "for _ in range(k):", "    w = w + 1", "t[0] = 7", "return w"],
        ["z = u + 1j * v", "return z, z.imag"],
    ],
)
def test_results_share_memory_as_in_python(lines, n):
    kernel = fm.kernel(function("u, v, k", *lines))
    for k in (0, 1, 2):
        same_as_python(kernel, lambda k=k: [sample(n), sample(2 * n)[::2], k])


@pytest.mark.parametrize("seed", range(40))
def test_random_views_and_writes(seed):
    text, arguments = random_view_kernel(seed)
    print(text)
    check_views(text, arguments)


def test_most_random_kernels_of_views_are_not_refused():
    assert sum(check_views(*random_view_kernel(seed), [0]) for seed in range(40, 60)) >= 12


def test_a_returned_view_is_written_through_and_keeps_its_base():
    inner = fm.kernel(lambda u: u[1:-1])
    u = np.zeros(5)
    inner(u)[:] = 1
    assert u.tolist() == [0, 1, 1, 1, 0]
    view = inner(np.arange(1e5)[::2])
    gc.collect()
    assert (view == np.arange(1e5)[2:-2:2]).all()
    u.flags.writeable = False
    assert not inner(u).flags.writeable and not inner(u[::2]).flags.writeable


def test_a_view_of_an_array_of_the_other_byte_order_is_a_view():
    u = np.zeros(5, np.dtype(float).newbyteorder())
    fm.kernel(lambda u: u[1:-1])(u)[:] = 1
    assert u.tolist() == [0, 1, 1, 1, 0]


TABLE = np.arange(6.0)


def test_a_global_array_is_returned_as_itself():
    whole, part = fm.kernel(lambda: (TABLE, TABLE[2:]))()
    assert whole is TABLE and part.base is TABLE


def test_compiled_code_gives_python_a_view_and_c_a_copy_in_its_order():
    a, copy = sample(3, 4), np.zeros((3, 3))
    compiled = fm.compile(fm.kernel(lambda a: a.T[1:]), a)
    assert (compiled(a) == a.T[1:]).all() and np.shares_memory(compiled(a), a)
    compiled.ctypes(a.ctypes.data, copy.ctypes.data)
    assert (copy == a.T[1:]).all()


@pytest.mark.parametrize(
    "lines",
    [
        ["r = a[: int(a[0, 0]), :2].ravel()", "r[0] = 1"],
        ["r = a[: int(a[0, 0]), :2].ravel()", "a[0, 1] = 1", "return r[1]"],
        ["r = a[: int(a[0, 0]), :2].ravel()", "for i in range(2):", "    a[0, 1] += r[1]"],
        ["return a[: int(a[0, 0]), :2].ravel()"],
        ["t = a * 2 if a[0, 0] else a.T * 2", "t.ravel()[0] = 1", "return t"],
        ["if a[0, 0]:", "    t = u = a * 2", "else:", "    t, u = a + 1, a + 2", "return t, u"],
    ],
)
def test_what_cannot_be_known_is_refused(lines):
    with pytest.raises(fm.CompileError, match=r"\.copy\(\)"):
        fm.kernel(function("a", *lines))(np.ones((3, 3)))


@pytest.mark.parametrize(
    "line",
    [
        "return x - x[-1:]",
        "return x[:1] * x[96:] if len(x) > 96 else x",
        "return x[::100] + y[:2]",
        "return np.einsum('i,i->i', x[::100], y[:2])",
        "return x[95::2].squeeze().ndim",
        "return np.array([y[:2] * v for n, v in enumerate(x) if n % 9])",
        "return x if len(x) % 2 else None",
    ],
)
def test_no_length_changes_the_meaning(line):
    kernel = fm.kernel(function("x, y", line))
    for n in (96, 97, 98, 97, 100, 101, 100):
        same_as_python(kernel, lambda n=n: [sample(n), sample(7)])


@pytest.mark.parametrize(
    "line",
    [
        "return (x[i:j] * y).sum()",
        "return (x[i:j] + y[i:k] * x[:k]).sum()",
        "y[:] = x[i:j]",
        "return np.einsum('i,i', x[i:j], y[:k])",
        "y[i:k] += x[i:j]",
        "y[i:j] = y[i:j] - x[:k]",
        "return np.where(x[i:j] > 0, y[:k], 1).sum()",
        "return (np.outer(x, y)[i:j, :k] + np.outer(y, y)[:k, i:j]).sum()",
        "return (x[i:j].reshape(-1, 1, 1) @ y[:k].reshape(-1, 1, 1)).sum()",
        "for n in range(i, len(x), 3): y[:3] += x[n : n + 3]",
    ],
)
def test_a_length_of_one_broadcasts_at_run_time(line):
    kernel, outcomes = fm.kernel(function("x, y, i, j, k", line)), []
    for i, j, k in [(0, 1, 5), (0, 5, 5), (0, 5, 1), (2, 3, 1), (1, 1, 1), (0, 1, 0), (0, 3, 4)]:
        outcomes.append(check(kernel, sample(7), sample(5), i, j, k, ulps=8, raises=...))
    assert any(outcome is ValueError for outcome in outcomes)
    assert any(outcome is not ValueError for outcome in outcomes)


def test_sizes_that_differ_at_run_time_are_named():
    with pytest.raises(ValueError, match="matching sizes, and has 500 and 499"):
        fm.kernel(lambda x: x + x[1:])(np.ones(500))


def test_the_usual_case_of_a_run_time_length_is_vectorised():
    kernel = fm.kernel(function("x, y, i, j, k", "y[:k] = x[i:j] * 2"))
    text = fm.compile(kernel, "f64[n]", "f64[n]", 0, 1, 1, target="znver4").asm
    assert "vaddpd" in text or "vmulpd" in text


@pytest.mark.parametrize("n", [1, 10, 500])
@pytest.mark.parametrize(
    "lines",
    [
        ["for _ in range(k):", "    x = x[1:] - x[:-1]", "return x"],
        ["while len(x) > k + 1:", "    x = x[: len(x) // 2] * 2", "return x.max()"],
        [
            "a = np.outer(x, x[:5])",
            "for _ in range(k):",
            "    a = a[1:, 1:] - a[:-1, :-1]",
            "return a",
        ],
        ["y = x[:k] * 2 if k else x + 1", "return y"],
    ],
)
def test_an_array_changes_its_length(lines, n):
    kernel = fm.kernel(function("x, k", *lines))
    for k in (0, 1, 3, 12):
        check(kernel, sample(n), k)


@pytest.mark.parametrize("dtype", ["i1", "f4"])
@pytest.mark.parametrize(
    "lines",
    [
        ["for _ in range(k):", "    x = x * x * 9 + y", "return x"],
        ["while k:", "    k -= 1", "    x, y = x * x * 9 + y, y + x", "return x[1:], y"],
        [
            "for i in range(k):",
            "    for _ in y[:2]:",
            "        x = x * x / 7 + y",
            "    if i:",
            "        break",
            "return x",
        ],
    ],
)
def test_a_loops_first_round_has_the_dtypes_from_before_it(lines, dtype):
    kernel = fm.kernel(function("x, y, k", *lines))
    for k in (0, 1, 3):
        check(kernel, sample(9, dtype=dtype), sample(9), k)


def test_a_long_literal_takes_memory_in_proportion():
    def peak(count):
        items = ", ".join(f"x[{n % 8}] * {n}.5" for n in range(count))
        kernel = fm.kernel(function("x", f"return np.array([{items}])"))
        tracemalloc.start()
        try:
            kernel.program(["f64[8]"])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1200) < 5 * peak(300)
