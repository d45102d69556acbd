"""IR from compilers other than clang."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import fmatic as fm
from tests.harness.needs import require_module, require_tool

HERE = Path(__file__).parent
A = np.arange(16.0).reshape(4, 4) - 5


@pytest.mark.parametrize("level", ["0", "3"])
def test_rustc(level, tmp_path):
    require_module("llvmlite")
    path = tmp_path / "solver.ll"
    command = [require_tool("rustc"), "--crate-type=lib", f"-Copt-level={level}", "-g"]
    subprocess.run([*command, f"--emit=llvm-ir={path}", HERE / "solver.rs"], check=True)
    library = fm.load(path)
    assert library["dot"](16, A, A) == (A * A).sum()
    assert library["range"](np.array([3.0, -1.5, 9.0]), 3) == (-1.5, 10)
    library["product"](c := np.empty((4, 4)), A, A)
    assert np.array_equal(c, A @ A)
    x, y = np.ones((2, 50), np.float32)
    with pytest.raises(IndexError):
        library["axpy"](2.0, x, 50, y, 41)
    assert y.tolist() == [3] * 41 + [1] * 9


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_flang(level, tmp_path):
    require_module("llvmlite")
    path = tmp_path / "solver.ll"
    command = [require_tool("flang"), level, "-S", "-emit-llvm", HERE / "solver.f90", "-o", path]
    subprocess.run(command, check=True, cwd=tmp_path)
    library = fm.load(path)
    a, b, c = np.asfortranarray(A[:3]), np.asfortranarray(A[:, :2]), np.ones((3, 2), order="F")
    library["product_"](*(np.array(n, np.int32) for n in (3, 2, 4)), a, b, c)
    assert np.array_equal(c, a @ b)
    assert library["energy"](16, A) == (np.maximum(A, 2) ** 2 + A**3).sum()
    z, w = A[0] + 1j * A[1], A[3] - 2j * A[2]
    library["ratios_"](np.array(4, np.int32), found := z.copy(), w)
    np.testing.assert_allclose(found, z * z / w, rtol=1e-15)
    cut, floored = np.zeros(16, np.float32), np.zeros(16)
    for period in (1.5, -1.5):
        library["wrapped_"](np.array(16, np.int32), A, np.array(period), cut, floored)
        assert np.array_equal(cut, np.fmod(A.ravel(), period))
        assert floored.tobytes() == (A % period).tobytes()
    for count, period in ((-1, 1.5), (16, 0.0)):
        with pytest.raises(AssertionError, match="`stop`"):
            library["wrapped_"](np.array(count, np.int32), A, np.array(period), cut, floored)
    if level == "-O0":
        with pytest.raises(fm.CompileError, match=r"_FortranA\w+` is not defined"):
            library["whole_"]
    else:
        library["whole_"](A, A[1], y := np.ones(4))
        assert np.array_equal(y, 1 + A[1] @ A * A[1].sum())
