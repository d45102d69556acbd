import subprocess
import sys

import numpy as np
import pytest

import fmatic as fm

A = np.arange(48.0).reshape(3, 4, 4)


def test_a_name_is_a_run_time_extent():
    code = fm.compile("nij,jk->nik", "f64[n,4,4]", "f64[4,4]")
    for n in (3, 0, 1, 2, 3):
        np.testing.assert_array_equal(code(A[:n], A[0]), A[:n] @ A[0])
    with pytest.raises(TypeError, match="dtype float64"):
        code(A.astype("f4"), A[0])
    with pytest.raises(ValueError, match="shape"):
        code(A[:, :3], A[0])
    with pytest.raises(ValueError, match="C order"):
        code(A, A[0].T)


def test_an_example_fixes_extents_and_strides():
    code = fm.compile("ij,->i", A[0].T, 2.0)
    np.testing.assert_array_equal(code(A[1].T, 3.0), 3 * A[1].sum(axis=0))
    with pytest.raises(ValueError, match="strides"):
        code(A[1], 3.0)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16"])
def test_a_result_without_axes_is_a_scalar(dtype):
    x = np.arange(5).astype(dtype)
    code = fm.compile("i,i", x, x)
    for _ in range(3):
        assert repr(code(x, x)) == repr(np.einsum("i,i", x, x))


def test_any_target_compiles(target):
    fma = {"x86-64": "vfmadd", "aarch64": "fmla"}[target.architecture]
    assert fma in fm.compile("ij,j", "f32[8,8]", "f32[8]", target=target.name).asm


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "cause"),
    [
        (("i,i", "f32[n]", "f32[m]"), {}, ValueError, "has n and m"),
        (("i,i", "f32[n]"), {}, ValueError, "2 operands, not 1"),
        (("i", "i8[n]"), {}, fm.CompileError, "not int8"),
        (("i", ["a"]), {}, TypeError, "dtype"),
        (("i", "f32[n]"), {"target": "z80"}, ValueError, "x86-64-v3"),
        (("i", "f32[n]"), {"fastmath": {"quick"}}, ValueError, "quick"),
        ((3,), {}, TypeError, "kernel or einsum subscripts"),
    ],
)
def test_errors(args, kwargs, error, cause):
    with pytest.raises(error, match=cause):
        fm.compile(*args, **kwargs)


def test_importing_the_package_imports_only_its_loader():
    script = "import sys, fmatic; print([m for m in sys.modules if m.startswith('fmatic.')])"
    assert (
        subprocess.check_output([sys.executable, "-c", script]).strip()
        == b"['fmatic.lock', 'fmatic.late']"
    )


@pytest.mark.parametrize("kind", ["f64[n]", np.zeros(6)])
def test_a_call_from_python_returns_views(kind):
    compiled = fm.compile(fm.kernel(lambda u: u[::-1]), kind)
    for _ in range(3):
        u, out = np.arange(6.0), np.empty(6)
        compiled(u)[0] = 9
        assert u[-1] == 9
        assert compiled(u, out=out) is out
        assert out.tolist() == [9, 4, 3, 2, 1, 0]


def test_a_call_from_python_warns_of_overflow():
    compiled = fm.compile(fm.kernel(lambda x: x[0] + x[1]), "u8[2]")
    for _ in range(3):
        assert compiled(np.array([1, 2], "u1")) == 3
        with pytest.warns(RuntimeWarning, match="overflow"):
            assert compiled(np.array([200, 100], "u1")) == 44
