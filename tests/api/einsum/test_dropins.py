"""Calls are made several times: the first go through Python, and later ones through the entry."""

import inspect
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import fmatic as fm
from fmatic.api.call import host
from fmatic.api.call.request import Handover
from fmatic.runtime.entry.sources import Call
from fmatic.runtime.jit import specialisation
from tests.harness.einsums import laid_out, random_einsum, random_values
from tests.harness.needs import require_module

whole = partial(random_values, 0, whole=True)
A, B, V = whole((5, 3, 4), "f8"), whole((5, 4, 2), "f8"), whole((4,), "f8")
FA, FB = np.asfortranarray(A), np.asfortranarray(B)
STACK = "nij,njk->nik"


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows by one for each einsum that is compiled."""
    seen, compile_program = [], specialisation.compile_program

    def counting(program, *args):
        seen.extend(name for name in program.module.functions if name == "einsum")
        return compile_program(program, *args)

    monkeypatch.setattr(specialisation, "compile_program", counting)
    fm.einsum.forget()
    fm.matmul.forget()
    return seen


def assert_alike(result, expected, note=""):
    assert type(result) is type(expected), note
    np.testing.assert_array_equal(result, expected, note, strict=True)
    if isinstance(expected, np.ndarray) and expected.size:
        assert meaningful_strides(result) == meaningful_strides(expected), note


def meaningful_strides(array):
    return [stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1]


def assert_drop_in(name, *args, **kwargs):
    expected = getattr(np, name)(*args, **kwargs)
    for _ in range(3):
        assert_alike(getattr(fm, name)(*args, **kwargs), expected)


def reason(function, *args, **kwargs):
    decision = host.Host(function).decided(Call(args, kwargs))
    return decision.reason if isinstance(decision, Handover) else None


@pytest.mark.parametrize("seed", range(1000, 1050))
def test_random_einsums(seed):
    case = random_einsum(seed)
    exact = case.exact()
    with np.errstate(over="ignore"):
        expected = np.einsum(case.text, *case.operands)
    if expected.dtype == np.float16 and expected.ndim and expected.base is None:
        expected[...] = exact  # NumPy may round the sum more than once
    elif expected.dtype == np.float16 and not expected.ndim:
        expected = exact[()]
    for _ in range(3):
        assert_alike(fm.einsum(case.text, *case.operands), expected, repr(case))
    out = laid_out(random.Random(seed), np.full(exact.shape, np.nan, exact.dtype))
    assert fm.einsum(case.text, *case.operands, out=out) is out
    np.testing.assert_array_equal(out, exact, repr(case))


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((STACK, FA, FB), {}),
        *(((STACK, FA, FB), {"order": order}) for order in "CFAK"),
        ((STACK, FA, B), {"order": "A"}),
        ((STACK, A.astype("f4"), B.astype("f4")), {"dtype": np.float64}),
        ((STACK, A, B), {"dtype": "f4", "casting": "same_kind"}),
        ((STACK, A, B), {"dtype": complex}),
        ((STACK, A, B), {"out": None, "optimize": False}),
        ((STACK, A.astype(int), B.astype(int)), {}),
        ((STACK, A.astype("i2"), B.astype("f4")), {}),
        ((STACK, A > 0, B > 0), {}),
        ((STACK, A.astype(object), B), {}),
        ((STACK, A.astype(">f8"), B), {}),
        ((STACK, A.astype(np.longdouble), B), {}),
        ((STACK, A[:0], B[:0]), {}),
        ((STACK, A[..., :0], B[:, :0]), {}),
        ((STACK, A.tolist(), B), {}),
        ((STACK.encode(), A, B), {}),
        ((" n i j , n j k -> n i k ", A, B), {}),
        ((A, [0, 1, 2], B, [0, 2, 3], [0, 1, 3]), {}),
        ((A, [..., 1, 2], B, (..., 2, 30)), {}),
        ((A, np.arange(3), V, [np.int8(2)]), {}),
        (("i,i", V, V), {}),
        (("ii", A[0, :, :3]), {}),
        ((",i->i", 2.5, V.astype("f4")), {}),
        ((",i->i", np.float32(2), V.astype("f4")), {}),
        ((",", 2, 3j), {}),
        (("ij,j", np.ma.array(A[0], mask=A[0] > 0), V), {}),
    ],
)
def test_forms_of_einsum(args, kwargs):
    assert_drop_in("einsum", *args, **kwargs)


@pytest.mark.parametrize("optimize", [True, "greedy", "optimal", ["einsum_path", (1, 2), (0, 1)]])
def test_optimize_makes_no_difference(optimize):
    args = "nij,njk,l->nikl", A, B, V
    assert_alike(fm.einsum(*args, optimize=optimize), np.einsum(*args))


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((A, B), {}),
        ((FA, FB), {}),
        *(((FA, FB), {"order": order}) for order in "CFA"),
        ((A, V), {}),
        ((V, B), {}),
        ((V, V), {}),
        ((A[:, None], B), {}),
        ((A[:, None].repeat(2, 1).swapaxes(0, 1), B[:1]), {}),
        ((A[::-1, ::-1], B[..., ::-1]), {}),
        ((np.broadcast_to(A[0], A.shape), B), {}),
        ((A.astype("f4"), B * 1j), {}),
        ((A.astype("f4"), B.astype("f4")), {"dtype": "f8", "subok": False}),
        ((A.astype(int), B.astype(int)), {}),
        ((A[0].tolist(), V), {}),
        ((A[0].view(np.matrix), B[0]), {}),
        ((A.T, B.T), {"axes": [(1, 0), (1, 0), (0, 1)]}),
    ],
)
def test_forms_of_matmul(args, kwargs):
    assert_drop_in("matmul", *args, **kwargs)


def test_every_way_to_give_matmul_an_out():
    a = whole((17, 17), "f8")
    calls = [
        lambda out: fm.matmul(a, a, out),
        lambda out: fm.matmul(a, a, out=out),
        lambda out: fm.matmul(a, a, out=(out,)),
    ]
    for call in calls * 3:
        for out in (np.full_like(a, np.nan), np.full((2, 17, 17), np.nan, "f4", order="F")):
            assert call(out) is out
            np.testing.assert_array_equal(out, np.broadcast_to(a @ a, out.shape))


@pytest.mark.parametrize("text", ["ii->i", "ij->ji", "ij", "...->..."])
def test_views_are_views(text):
    for _ in range(3):
        a = np.zeros((3, 3))
        fm.einsum(text, a)[...] = 1
        assert a[1, 1] == 1


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("einsum", (), {}),
        ("einsum", (STACK,), {}),
        ("einsum", (STACK, A), {}),
        ("einsum", (STACK, A, A), {}),
        ("einsum", (STACK, A[0], B), {}),
        ("einsum", (STACK, A[:4], B[:4]), {}),
        ("einsum", ("nij,njk->niq", A, B), {}),
        ("einsum", ("nij,njk->nii", A, B), {}),
        ("einsum", ("ni$,n$k->nik", A, B), {}),
        ("einsum", ("...ij,...jk->ik", A, B), {}),
        ("einsum", (A, [0, 1, 52], B, [0, 52, 3]), {}),
        ("einsum", (A, [0, 1, -1], B, [0, -1, 3]), {}),
        ("einsum", (A, [0, 1, 2.0], B, [0, 2, 3]), {}),
        ("einsum", (STACK, A, B * 1j), {}),
        ("einsum", (STACK, A.astype("f4"), B), {"casting": "no"}),
        ("einsum", (STACK, A, B), {"dtype": "f4"}),
        ("einsum", (STACK, A, B), {"order": "Z"}),
        ("einsum", (STACK, A, B), {"optimize": 1.5}),
        ("einsum", (STACK, A, B), {"nonsense": 1}),
        ("einsum", (STACK, A, B), {"out": [1]}),
        ("einsum", (STACK, A, B), {"out": read_only(np.ones((5, 3, 2)))}),
        ("einsum", (STACK, A.astype(str), B), {}),
        ("matmul", (A,), {}),
        ("matmul", (A, A), {}),
        ("matmul", (A, B[:, :1]), {}),
        ("matmul", (A, 2.0), {}),
        ("matmul", (A, B * 1j), {}),
        ("matmul", (A, B, np.ones((5, 3, 2))), {}),
        ("matmul", (A, B), {"optimize": True}),
        ("matmul", (A, B), {"out": read_only(np.ones((5, 3, 2)))}),
    ],
)
def test_errors_are_numpys_and_leave_out_alone(name, args, kwargs):
    out = np.full((5, 3, 2), 7.0)
    kwargs = {"out": out, **kwargs}
    with pytest.raises(Exception) as expected:
        getattr(np, name)(*args, **kwargs)
    for _ in range(3):
        with pytest.raises(expected.type) as raised:
            getattr(fm, name)(*args, **kwargs)
        assert str(raised.value) == str(expected.value)
    assert (out == 7).all()


def test_out_may_overlap_an_input():
    matrix = np.array([[1.0, 2], [3, 4]])
    for _ in range(3):
        fm.einsum("ij,j->i", matrix, np.ones(2), out=np.empty(2))
    for operand in (matrix, matrix.tolist(), matrix):
        x = np.ones(2)
        assert fm.einsum("ij,j->i", operand, x, out=x) is x
        assert x.tolist() == [3, 7]
    memory = whole((9, 6, 6), "f8")
    expected = memory[:-1] @ memory[1:]
    fm.matmul(memory[:-1], memory[1:], memory[1:])
    np.testing.assert_array_equal(memory[1:], expected)


def test_a_field_of_a_record_array_and_an_odd_address():
    records = np.zeros(5, [("tag", "u1"), ("matrix", "f8", (3, 4)), ("product", "f8", (3, 2))])
    records["matrix"], records["tag"] = A, 9
    for _ in range(3):
        fm.matmul(records["matrix"], B, out=records["product"])
    np.testing.assert_array_equal(records["product"], A @ B)
    assert (records["tag"] == 9).all()


def test_the_result_follows_strides_that_change_at_run_time():
    memory = whole((300, 300, 2), "f8")
    pairs = [(16, 4), (16, 4), (16, 4), (4, 16), (16, 4)]
    for strides in pairs:
        x = np.lib.stride_tricks.as_strided(memory, (3, 3), [800 * s for s in strides])
        assert_alike(fm.einsum("ij,ij->ij", x, x), np.einsum("ij,ij->ij", x, x))


def test_special_values():
    a = np.array([[np.inf, 1], [-0.0, -0.0], [5e-324, 5e-324]])
    b = np.array([[0.0, 1], [1, 1]])
    expected = np.array([[np.nan, np.inf], [0, 0], [5e-324, 1e-323]])
    with np.errstate(all="raise"):
        result = fm.matmul(a, b)
    np.testing.assert_array_equal(result, expected)
    assert not np.signbit(result[1]).any()


@pytest.mark.parametrize(
    ("text", "shapes", "dtype"),
    [
        (STACK, [(6, 6), (6, 6)], "f4"),
        (STACK, [(3, 3), (3, 3)], "c16"),
        ("ni,ni->n", [(64,), (64,)], "f8"),
        ("nij,nji->n", [(9, 20), (20, 9)], "f4"),
        ("...ij,...jk,...lk->...il", [(3, 5), (5, 5), (3, 5)], "f8"),
    ],
)
def test_an_item_has_the_same_bits_in_any_batch(text, shapes, dtype):
    operands = [random_values(n, (1001, *shape), dtype) for n, shape in enumerate(shapes)]
    last = fm.einsum(text, *operands)[-1].tobytes()
    for length in (1, 2, 7):
        assert fm.einsum(text, *(x[-length:] for x in operands))[-1].tobytes() == last
    alone = text.replace("n", "")
    assert fm.einsum(alone, *(x[-1] for x in operands)).tobytes() == last


def test_a_row_has_the_same_bits_however_many_rows_there_are():
    x, w = random_values(0, (500, 8), "f4"), random_values(1, (8, 8), "f4")
    first, second = (fm.einsum("ni,ij,jk->nk", rows, w, w)[0] for rows in (x, x[:1]))
    assert first.tobytes() == second.tobytes()


def test_a_long_sum_is_about_as_accurate_as_numpys():
    x = np.full(2**23, 0.1, "f4")
    exact = len(x) * float(x[0])
    assert abs(fm.einsum("i->", x) - exact) <= 2 * abs(np.einsum("i->", x) - exact) + 1


@pytest.mark.parametrize("text", [STACK, "...ij,...jk"])
def test_sweeping_the_batch_length_compiles_at_most_three_times(text, compilations):
    a = whole((1000, 4, 4), "f8")
    for n in range(1, 1001):
        np.testing.assert_array_equal(fm.einsum(text, a[:n], a[:n])[-1], a[n - 1] @ a[n - 1])
    assert 1 <= len(compilations) <= 3


def test_threads_may_make_the_first_call_together(compilations):
    a = whole((300, 5, 5), "f8")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda k: fm.einsum("nij,njk,nlk->nil", a * k, a, a), range(16)))
    for k, result in enumerate(results):
        np.testing.assert_array_equal(result, k * a @ a @ a.mT)
    assert len(compilations) == 1


def test_a_chain_needs_no_memory_beyond_its_output():
    a = whole((20_000, 4, 4), "f8")
    call = partial(fm.einsum, "nij,njk,nlk->nil", a, a, a, out=np.empty_like(a))
    for _ in range(3):
        call()
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < a.nbytes / 100


@pytest.mark.parametrize("count", [6, 40])
def test_a_long_chain_is_taken_in_pairs(count):
    fibonacci = np.array([[1.0, 1], [1, 0]])
    args = [item for n in range(count) for item in (fibonacci, [n, n + 1])]
    np.testing.assert_array_equal(fm.einsum(*args), np.linalg.matrix_power(fibonacci, count))


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("ij,jk->ik", [(300, 270), (270, 260)]),
        ("ji,kj->ki", [(270, 300), (260, 270)]),
        ("nij,njk->kni", [(2, 260, 270), (2, 270, 260)]),
        ("aijb,kjc->ikac", [(2, 140, 270, 2), (135, 270, 2)]),
        ("iij,jk,k->ik", [(3, 3, 4), (4, 1), (1,)]),
    ],
)
def test_large_products(text, shapes):
    assert_drop_in("einsum", text, *(whole(shape, "f8") for shape in shapes))


def test_a_handover_is_not_reused_for_other_subscripts():
    a = whole((200, 200), "f8")
    for left in [np.arange(2)] * 3 + [np.arange(2)[::-1]]:
        assert_drop_in("einsum", a, list(left), a, [1, 2])


def test_each_handover_has_its_reason():
    large = np.ones((500, 500))
    assert "BLAS" in reason(fm.matmul, large, large)
    assert "BLAS" in reason(fm.einsum, "ij,kj->ik", large, large)
    assert "view" in reason(fm.einsum, "ij->ji", large)
    assert "only floats" in reason(fm.matmul, A.astype(int), B)
    assert reason(fm.matmul, large, large[0]) is None
    assert reason(fm.einsum, "ni,ij->nj", np.ones((100_000, 64)), np.ones((64, 64))) is None


@pytest.mark.parametrize("seed", range(2000, 2030))
def test_without_a_code_generator_numpy_does_the_work(seed, monkeypatch, compilations):
    monkeypatch.setattr(host, "host_target", lambda: None)
    case = random_einsum(seed, most_work=100_000)
    np.testing.assert_array_equal(fm.einsum(case.text, *case.operands), case.exact(), repr(case))
    assert not compilations
    fm.einsum.forget()


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("size", [9, 300])
def test_narrow_floats_are_summed_in_float32_and_rounded_once(name, size):
    dtype = np.dtype(getattr(require_module("ml_dtypes"), name, name))
    a = (np.abs(whole((size, size), "f4")) * 5).astype(dtype)
    exact = a.astype("f4") @ a.astype("f4")
    assert_alike(fm.matmul(a, a), exact.astype(dtype))
    assert_alike(fm.einsum("ij,jk", a, a, dtype=np.float32), exact)


def test_they_look_like_numpys_functions():
    assert inspect.signature(fm.einsum) == inspect.signature(np.einsum)
    assert pickle.loads(pickle.dumps(fm.matmul)) is fm.matmul
    assert set(fm.__all__) <= set(dir(fm))
    assert all(getattr(fm, name) for name in fm.__all__)


def test_bfloat16_is_transposed_into_out():
    a = np.arange(6).reshape(2, 3).astype(require_module("ml_dtypes").bfloat16)
    np.testing.assert_array_equal(fm.einsum("ij->ji", a, out=np.empty((3, 2), a.dtype)), a.T)
