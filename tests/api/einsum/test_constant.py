"""Constants as operands. Whole numbers make every sum exact, whatever its order."""

import copy
import gc
import os
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import fmatic as fm
from fmatic.api.call import host
from fmatic.runtime.platform.host import can_run
from tests.harness.needs import outside_data, require_module

sp = require_module("scipy.sparse")
SEEDS = int(os.environ.get("FMATIC_TEST_SEEDS", "24"))
same = np.testing.assert_array_equal


def numbers(shape, dtype="f8", seed=0, filled=1.0):
    random = np.random.default_rng(seed)
    values = random.integers(-3, 4, shape) + 1j * random.integers(-3, 4, shape)
    values = values if np.dtype(dtype).kind == "c" else values.real
    return np.where(random.random(shape) < filled, values, 0).astype(dtype)


def operator(rows, columns, dtype="f8", seed=0):
    """Rows that share their columns, rows that do not, and empty rows and columns."""
    mask = numbers((rows // 3 + 1, columns), seed=seed, filled=0.2) != 0
    values = np.random.default_rng(seed).integers(1, 5, (rows, columns))
    matrix = (values * mask[np.arange(rows) % len(mask)]).astype(dtype)
    matrix[::5] = numbers(matrix[::5].shape, dtype, seed, 0.5)
    matrix[1::7] = matrix[:, 2] = 0
    return matrix


@pytest.mark.parametrize("sparse", [False, True])
def test_a_constant_is_a_copy_that_cannot_change(sparse):
    source = operator(6, 5)
    expected, constant = source.copy(), fm.constant(source, sparse=sparse)
    source[:] = 9
    for view in (np.asarray(constant), constant[1:], constant.real):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
    for array in (constant.known.values, constant.known.values.base):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    np.asarray(constant).shape = (30,)
    np.array(constant)[:] = 9
    with pytest.raises(ValueError, match="read-only"):
        constant += 1
    with pytest.raises(ValueError, match="read-only"):
        fm.matmul(np.eye(6), expected, out=constant)
    for twin in (constant, pickle.loads(pickle.dumps(constant)), copy.deepcopy(constant)):
        assert (twin.shape, twin.dtype, twin.sparse, len(twin)) == ((6, 5), "f8", sparse, 6)
        same(np.asarray(twin), expected)
    assert constant.T is constant.T and fm.constant(constant) is constant
    same(np.asarray(constant.T), expected.T)
    same(2 * constant + np.ones(5), 2 * expected + 1)
    same(np.concatenate([constant, constant]), np.tile(expected, (2, 1)))


def test_repr():
    assert repr(fm.constant([1.0, 0.0])) == "<fmatic.constant of float64, shape (2,)>"
    assert repr(fm.constant(sp.eye(3))).endswith("shape (3, 3), sparse with 3 entries>")


@pytest.mark.parametrize("bad", ["text", [object()], np.ma.array([1.0]), np.zeros(2, "M8[s]")])
def test_only_numbers_are_taken(bad):
    with pytest.raises(TypeError, match=r"a constant holds|is a MaskedArray"):
        fm.constant(bad)


@pytest.mark.parametrize("name", ["csr_matrix", "csc_array", "coo_array", "bsr_array", "dia_array",
                                  "lil_matrix", "dok_array"])  # fmt: skip
def test_every_scipy_format(name):
    dense, x = operator(5, 4), numbers((4, 3))
    same(fm.constant(getattr(sp, name)(dense)) @ x, dense @ x)


def test_duplicates_are_summed_and_stored_zeros_count_as_in_scipy():
    source = sp.coo_array(([1.0, 2.0, 0.0], ([0, 0, 1], [0, 0, 1])), (3, 2))
    x = np.array([1, np.inf])
    same(fm.constant(source) @ x, [3, np.nan, 0])
    same(source @ x, [3, np.nan, 0])
    assert source.nnz == 3


@pytest.mark.parametrize("shape", [(6, 5), (40, 30)])
@np.errstate(invalid="ignore")
def test_only_sparse_zeros_hide_infinities(shape):
    dense, x = operator(*shape), numbers((shape[1], 19))
    x[2, 0], x[3, 1], x[0, 18] = np.inf, -np.inf, np.nan
    expected, constant = sp.csr_array(dense) @ x, fm.constant(dense, sparse=True)
    assert np.isfinite(expected[:, 0]).all()
    same(constant @ x, expected)
    same(x.T.copy() @ constant.T, expected.T)
    same(np.dot(constant, x), expected)
    same(np.matmul(constant, x, dtype="f4"), expected)
    same(fm.constant(dense) @ x, np.einsum("ij,jk", dense, x))
    assert np.isnan(fm.constant(sp.csr_array(dense), sparse=False) @ x)[:, 0].all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_either_side_stays_inside_its_arrays(target, dtype, guard):
    if not can_run(target):
        pytest.skip(f"this machine cannot run {target.name}")
    dense, name = operator(37, 29, dtype), f"f{8 * np.dtype(dtype).itemsize}"
    constant = fm.constant(dense, sparse=True)
    left = fm.compile("ij,jn->in", constant, f"{name}[29,n]", target=target.name)
    right = fm.compile("ni,ij->nj", f"{name}[n,37]", constant, target=target.name)
    for count in (0, 1, 7, 33, 64, 531):
        x, y = guard(numbers((29, count), dtype)), guard(numbers((count, 37), dtype))
        same(left(constant, x, out=guard(np.ones((37, count), dtype))), dense @ x)
        same(right(y, out=guard(np.ones((count, 29), dtype))), y @ dense)


# The first operand is the constant, and `s` marks any other.
FORMS = [
    "ij,jk->ik", "ij,nj->ni", "ij,njk->nik", "ij,nki->nkj", "ij,j->i", "ij,ij->", "ij,ij->ji",
    "ij->j", "ii,ik->k", "ijk,nj,nk->ni", "kij,kjn->kin", "ai,sbj,nij->nab", "ij,sjk->ik",
    "ij,i,j->", "i,nk->kin", "ijk,jkn->ni", "ij,jk,kl->li",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_einsums(seed):
    random = np.random.default_rng(seed)
    form = FORMS[seed % len(FORMS)]
    sizes = {x: int(random.choice([1, 2, 5, 9, 17, 20, 35])) for x in "abijkl"}
    sizes["n"] = int(random.choice([1, 3, 40, 130]))
    dtypes = random.choice(["f4", "f8", "f8", "c16", "i2"], 3)
    arrays, operands = [], []
    for position, term in enumerate(form.partition("->")[0].split(",")):
        is_constant = not position or term[0] == "s"
        shape = [sizes[x] if random.random() < 0.95 or "ii" in term else 1 for x in term.strip("s")]
        filled = random.choice([0, 0.05, 0.3, 0.3, 0.9]) if is_constant else 1
        dtype = dtypes[position] if is_constant or position > 1 else dtypes[1].replace("i2", "f4")
        array = np.asarray(numbers(shape, dtype, seed + position, filled), order="CCF"[seed % 3])
        arrays.append(array)
        operands.append(fm.constant(array, sparse=random.random() < 0.85) if is_constant else array)
    form = form.replace("s", "")
    expected = np.einsum(form, *arrays)
    same(fm.einsum(form, *operands), expected, strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "host_target", lambda: None)
        same(fm.einsum(form, *operands), expected, strict=True)


@pytest.mark.parametrize("shape", [(7, 6), (30, 24)])
def test_bits_do_not_depend_on_the_batch_or_the_side(shape):
    random = np.random.default_rng(1)
    constant = fm.constant(operator(*shape) * random.random(shape), sparse=True)
    x = random.random((150, shape[1]))
    expected = x @ constant.T
    same(constant @ x[77], expected[77])
    same(x[5:8] @ constant.T, expected[5:8])
    same(constant @ x.T.copy(), expected.T)
    same(constant @ x[:, :, None], expected[:, :, None])


def test_other_operands_and_outs():
    dense = operator(8, 8, "i8")
    constant, x = fm.constant(dense, sparse=True), numbers((8, 4))
    same(constant @ x.astype("i4"), dense @ x.astype("i4"), strict=True)
    same(constant @ x.astype(">f8"), dense @ x, strict=True)
    same(constant @ x.tolist(), dense @ x, strict=True)
    same(constant @ constant, dense @ dense, strict=True)
    same(constant @ x[:, :0], dense @ x[:, :0], strict=True)
    half = fm.constant(dense.astype("f2"), sparse=True)
    same(half @ x.astype("f2"), (dense @ x).astype("f2"), strict=True)
    expected = dense @ x
    assert fm.matmul(constant, x, out=x) is x
    same(x, expected)
    with pytest.raises(ValueError, match="has 8 and 4"):
        constant @ x.T


def test_large_dense_constants_go_to_blas():
    dense, x = numbers((300, 300)), numbers((300, 300), seed=1)
    first, second = fm.constant(dense), fm.constant(dense, sparse=True)
    assert "BLAS" in str(fm.matmul.explain(first, x))
    for _ in range(3):
        same(first @ x, dense @ x)
    x[0] = np.inf
    same(second @ x, sp.csr_array(dense) @ x)


def test_compiled_takes_only_its_own_constant():
    constant = fm.constant(np.eye(3), sparse=True)
    compiled = fm.compile("ij,j->i", constant, "f64[3]")
    for _ in range(3):
        same(compiled(constant, np.arange(3.0)), [0, 1, 2])
    with pytest.raises(ValueError, match="other constant"):
        compiled(fm.constant(2 * np.eye(3), sparse=True), np.arange(3.0))
    assert "NumPy" not in str(compiled.explain())


@fm.kernel
def apply(matrix, x):
    return matrix @ x


@pytest.mark.parametrize("function", [fm.matmul, apply])
def test_repeated_calls_skip_python_and_code_goes_with_its_constant(function, monkeypatch):
    x, codes = numbers((5, 3)), []
    run = type(function).run

    def counted(self, code, *args, **kwargs):
        codes.append(weakref.ref(code))
        return run(self, code, *args, **kwargs)

    monkeypatch.setattr(type(function), "run", counted)
    for seed in range(3):
        dense = operator(6, 5, seed=seed)
        constant = fm.constant(dense, sparse=True)
        for _ in range(5):
            same(function(constant, x), dense @ x)
        assert len(codes) == 2
        del constant
        gc.collect()
        assert not any(code() for code in codes)
        codes.clear()


DENSE = operator(40, 110)
GLOBAL = fm.constant(DENSE, sparse=True)


def test_kernels_take_globals_and_closures(monkeypatch):
    weights = fm.constant(numbers(40))

    @fm.kernel
    def smooth(x):
        return (x @ GLOBAL.T * weights) @ GLOBAL + weights[3] * GLOBAL.shape[0]

    x = numbers((50, 110))
    x[:, 2] = np.inf
    assert np.isfinite(smooth(x)).all()
    same(smooth(x), smooth.py_func(x))
    monkeypatch.setitem(globals(), "GLOBAL", fm.constant(0 * DENSE, sparse=True))
    same(smooth(x), np.full((50, 110), weights[3] * 40))


@pytest.mark.parametrize("shape", [(6, 5), (40, 30)])
@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_a_kernel_over_items(shape, dtype):
    dense = operator(*shape, dtype)
    constant = fm.constant(dense, sparse=True)

    @fm.kernel(signature="(k)->(m)")
    def flux(x):
        return 2 * np.dot(constant, x + 1) - constant[:, 0]

    x = numbers((67, shape[1]), dtype)
    same(flux(x), 2 * (x + 1) @ dense.T - dense[:, 0], strict=True)


def test_a_constant_is_one_item_of_a_signature():
    dense, x = operator(6, 5), numbers((9, 5))
    x[:, 2] = np.inf
    stacked = fm.kernel(apply.py_func, signature="(m,k),(k)->(m)")
    for function in (stacked, stacked.reference):
        same(function(fm.constant(dense, sparse=True), x), x @ sp.csr_array(dense.T))
    pair, x = numbers((2, 6, 5)), numbers(5)
    same(stacked(fm.constant(pair), x), pair @ x)


def test_a_kernel_cannot_write_to_a_constant():
    @fm.kernel
    def spoil(x):
        GLOBAL[0, 0] = x

    with pytest.raises(ValueError, match="is a constant"):
        spoil(1.0)


def test_long_calls_share_strips_among_threads():
    dense, x = operator(60, 50), numbers((30_011, 50))
    constant = fm.constant(dense.T, sparse=True)
    assert "split the loop over `strip`" in str(fm.matmul.explain(x, constant))
    same(x @ constant, x @ dense.T)
    same(constant.T @ x.T.copy(), dense @ x.T)


def test_a_huge_matrix_is_never_made_dense():
    size, count, random = 20_000, 40_000, np.random.default_rng(0)
    source = sp.coo_array((numbers(count), random.integers(0, size, (2, count))), (size, size))
    x = numbers((size, 2))
    tracemalloc.start()
    try:
        constant = fm.constant(source)
        results = constant @ x, apply(constant, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 600 * count
    for result in results:
        same(result, source @ x)


def test_published_operators():
    read = require_module("scipy.io").mmread
    paths = sorted(outside_data("operators").glob("*.mtx"))
    assert paths
    for path in paths:
        source = sp.csr_array(read(path))
        constant, (rows, columns) = fm.constant(source), source.shape
        x, y = numbers((columns, 256)), numbers((256, rows))
        tolerance = 1e-13 * abs(source).max()
        np.testing.assert_allclose(constant @ x, source @ x, atol=tolerance)
        np.testing.assert_allclose(y @ constant, y @ source, atol=tolerance)
