"""`fmatic explain`, on each kind of source."""

from pathlib import Path

import pytest

from fmatic.cli.main import main
from tests.harness.needs import require_module
from tests.report import kernels

LLVM = """\
define double @sum(ptr %x, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %s = phi double [0.0, %entry], [%t, %loop]
  %p = getelementptr inbounds double, ptr %x, i64 %i
  %v = load double, ptr %p
  %t = fadd double %s, %v
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret double %t
}
"""
MLIR = """\
func.func @sum(%x: memref<1000xf64>) -> f64 {
  %zero = arith.constant 0.0 : f64
  %total = affine.for %i = 0 to 1000 iter_args(%s = %zero) -> f64 {
    %v = affine.load %x[%i] : memref<1000xf64>
    %t = arith.addf %s, %v : f64
    affine.yield %t : f64
  }
  return %total : f64
}
"""
WASM = """\
(module (memory 1)
  (func (export "sum") (param $p i32) (param $n i32) (result f64) (local $s f64)
    (block (loop
      (br_if 1 (i32.eqz (local.get $n)))
      (local.set $s (f64.add (local.get $s) (f64.load (local.get $p))))
      (local.set $p (i32.add (local.get $p) (i32.const 8)))
      (local.set $n (i32.sub (local.get $n) (i32.const 1)))
      (br 0)))
    (local.get $s)))
"""
DOT = [f"{kernels.__file__}:dot", "--arg", "f64[1000]", "--arg", "f64[1000]"]
ADVICE = "this sum is a 4-cycle recurrence; `reassoc` would"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that what the command adds is taken back


def explain(capsys, *words):
    assert main(["explain", *words, "--target", "skylake"]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "text", "needs", "place"),
    [
        ("sum.ll", LLVM, "llvmlite", "line 9"),
        ("sum.mlir", MLIR, "xdsl", "line 5"),
        ("sum.wat", WASM, "wasmtime", "offset"),
    ],
)
def test_files_of_other_compilers(capsys, name, text, needs, place):
    require_module(needs)
    Path(name).write_text(text)
    report = explain(capsys, name)
    (advice,) = [line for line in report.splitlines() if ADVICE in line]
    assert advice.startswith(f"  {place}")
    assert "about 4,0" in report
    assert explain(capsys, name, "--html", "page.html") == ""
    assert "<h2>Roofline" in Path("page.html").read_text("utf-8")


def test_kernels_and_their_ir(capsys):
    assert ADVICE in explain(capsys, *DOT)
    assert ADVICE not in explain(capsys, *DOT, "--fastmath", "reassoc")
    assert main(["compile", *DOT, "-o", "dot.fm"]) == 0
    assert ADVICE in explain(capsys, "dot.fm")


def test_an_einsum_of_integers_goes_to_numpy(capsys):
    assert "to NumPy: only floats" in explain(
        capsys, "ij,j", "--arg", "i32[n,4]", "--arg", "i32[4]"
    )


@pytest.mark.parametrize("element", ["f64", "i32"])
def test_bad_input_leaves_the_page_as_it_was(capsys, element):
    Path("page.html").write_text("old")
    words = ["explain", "ij,j", "--arg", f"{element}[3,4]", "--arg", f"{element}[5]"]
    assert main([*words, "--html", "page.html"]) == 1
    assert "error: " in capsys.readouterr().err
    assert Path("page.html").read_text() == "old"
