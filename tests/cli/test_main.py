import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fmatic import targets
from fmatic.cli.main import main
from fmatic.runtime.platform.host import host_target
from tests.harness.needs import require_tool

STACK = ["nij,njk->nik", "--arg", "f64[n,4,4]", "--arg", "f64[n,4,4]"]
A = np.arange(48.0).reshape(3, 4, 4)
MODEL = """\
import fmatic as fm

@fm.kernel
def scale(factor, x):
    for i in range(x.shape[0]):
        x[i] *= factor

def extremes(x):
    return x.min(), x.max()

def shout(x):
    print(x)

if __name__ == "__main__":
    raise SystemExit("the file was run as a script")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.save("a.npy", A)
    np.save("x.npy", np.array([1.0, 2, 4]))
    Path("model.py").write_text(MODEL)


@pytest.fixture
def fmatic(capfd):
    """Runs a command that must succeed, and gives its output."""

    def run(*words):
        status = main(words)
        captured = capfd.readouterr()
        assert (status, captured.err) == (0, "")
        return captured.out

    return run


@pytest.mark.parametrize(("target", "register"), [("avx2", "ymm"), ("x86-64-v4", "zmm")])
def test_compile_prints_assembly_for_any_target(fmatic, target, register):
    text = fmatic(
        "compile", "ij,jk->ik", "--arg=f32[16,16]", "--arg=f32[16,16]", "--target", target
    )
    assert any("vfmadd" in line and register in line for line in text.splitlines())


def test_the_assembly_links_and_runs(fmatic):
    assert fmatic("compile", *STACK, "--name", "product", "-o", "product.s") == ""
    subprocess.run([require_tool("cc"), "-shared", "product.s", "-o", "product.so"], check=True)
    out = np.empty_like(A)
    ctypes.CDLL("./product.so").product(A.ctypes, A.ctypes, out.ctypes, ctypes.c_int64(3))
    np.testing.assert_array_equal(out, A @ A)


def test_emitted_ir_is_a_source(fmatic):
    fmatic("compile", *STACK, "--emit", "ir", "-o", "stack.fm")
    assert fmatic("compile", "stack.fm:einsum", "--emit", "ir") == Path("stack.fm").read_text()
    fmatic("run", "stack.fm", "a.npy", "a.npy", "-o", "c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), A @ A)


def test_fastmath_adds_flags(fmatic):
    assert "nsz" not in fmatic("compile", *STACK, "--emit", "ir")
    assert "nsz" in fmatic("compile", *STACK, "--emit", "ir", "--fastmath", "nsz,afn")


def test_run_prints_or_saves(fmatic):
    assert fmatic("run", "i,->", "x.npy", "-1e-1") == "-0.7000000000000001\n"
    assert fmatic("run", "...py", "a.npy", "-o", "a.npy") == ""
    np.testing.assert_array_equal(np.load("a.npy"), A)


def test_run_takes_python_files(fmatic):
    assert fmatic("run", "model.py", "0.5", "x.npy") == "[0.5 1.  2. ]\n"
    fmatic("run", "model.py:extremes", "x.npy", "-o", "both.npz")
    assert [x.item() for x in np.load("both.npz").values()] == [1, 4]
    assert "scale:" in fmatic("compile", "model.py:scale", "--arg", "f32", "--arg", "f32[n]")


@pytest.mark.parametrize(
    ("words", "peer"),
    [(STACK, "numpy.matmul"), (["model.py", "--arg=f64", "--arg=f64[9]"], "NumPy")],
)
def test_bench_checks_and_times(fmatic, monkeypatch, words, peer):
    monkeypatch.setattr("fmatic.cli.bench.SECONDS", 0)
    lines = fmatic("bench", *words).splitlines()
    assert any(line.startswith("agrees with NumPy") for line in lines)
    assert lines[-1].startswith(peer)


def test_bench_refuses_a_wrong_result(monkeypatch, capfd):
    monkeypatch.setattr("fmatic.einsum", lambda text, a, b: b @ a)
    assert main(["bench", *STACK]) == 1
    assert "differs from NumPy's" in capfd.readouterr().err


def test_targets_marks_the_host(fmatic):
    lines = fmatic("targets").splitlines()
    assert [line[2:].split()[0] for line in lines] == list(targets.NAMES)
    (marked,) = (line.split()[1] for line in lines if line[0] == "*")
    assert targets.lookup(marked).name == host_target().name


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compile", "ij,jk", "--arg", "f32[2,2]"], "fmatic: error: 'ij,jk' has subscripts for 2"),
        (["compile", "i,i", "--arg=f32[2]", "--arg=f32[3]"], "fmatic: error: axis 'i' needs"),
        (["compile", "i", "--arg", "real[2]"], "fmatic: error: 'real[2]' has an unknown element"),
        (["compile", *STACK, "--target", "z80"], "fmatic: error: "),
        (["compile", *STACK, "--fastmath", "quick"], "fmatic: error: "),
        (["compile", *STACK, "--name", "f:\n ret"], "fmatic: error: --name needs a C identifier"),
        (["compile", "absent.py:f"], "absent.py: error: No such file"),
        (["compile", "notes.txt"], "notes.txt: error: a source file ends in"),
        (["compile", "model.py:absent"], "model.py: error: there is no function `absent`"),
        (["compile", "model.py:shout", "--arg", "f32"], "model.py:12:5: error: "),
        (["compile", "unclosed.py"], "unclosed.py:2:5: error: "),
        (["compile", "failing.py"], "failing.py:1:5: error: ZeroDivisionError"),
        (["compile", "broken.fm"], "broken.fm:1:1: error: "),
        (["run", "i", "absent.npy"], "absent.npy: error: No such file"),
        (["run", "i", "model.py"], "model.py: error: not a .npy file"),
        (["run", "i", "objects.npy"], "objects.npy: error: not a .npy file"),
        (["run", "i,i", "x.npy", "a.npy"], "fmatic: error: "),
    ],
)
def test_an_error_names_its_place_and_keeps_the_old_output(words, message, capfd):
    Path("unclosed.py").write_text("x = 1\ny = (\n")
    Path("failing.py").write_text("x = 1 / 0\n")
    Path("broken.fm").write_text("nonsense\n")
    Path("old").write_text("kept")
    np.save("objects.npy", np.array([None]))
    before = set(os.listdir())
    assert main([*words, "-o", "old"]) == 1
    captured = capfd.readouterr()
    assert captured.out == ""
    assert captured.err.startswith(message)
    assert Path("old").read_text() == "kept"
    assert set(os.listdir()) == before


def test_output_goes_through_a_link_and_keeps_the_mode(fmatic):
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    fmatic("compile", *STACK, "--emit", "ir", "-o", "link")
    assert Path("link").is_symlink()
    assert "fmuladd" in Path("real").read_text()
    assert Path("real").stat().st_mode & 0o777 == 0o600


def test_the_package_is_the_command():
    done = subprocess.run(
        [sys.executable, "-m", "fmatic", "run", "i->", "x.npy"], capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"7.0\n", b"")


def test_one_command_writes_a_derivative_and_its_header_for_c(fmatic):
    Path("slope.py").write_text("import fmatic as fm\nslope = fm.grad(lambda x: x**3)\n")
    fmatic("compile", "slope.py", "--arg", "f64", "-o", "slope.s", "-o", "slope.h")
    Path("main.c").write_text('#include "slope.h"\nint main(void) { return slope(2.0); }\n')
    subprocess.run([require_tool("cc"), "main.c", "slope.s", "-o", "main"], check=True)
    assert subprocess.run(["./main"], check=False).returncode == 12


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*STACK, "-o", "f.h", "-o", "f.a"], "f.a: error: fmatic writes no .a files"),
        ([*STACK, "-o", "f.h", "-o", "f.s", "--emit", "asm"], "leave --emit out"),
        (["model.py:scale", "--arg", "f64", "-o", "f.h"], "'x'\nGive each argument's type"),
    ],
)
def test_a_mistaken_command_writes_nothing(words, message, capsys):
    assert main(["compile", *words]) == 1
    assert message in capsys.readouterr().err
    assert not [*Path().glob("f.*")]
