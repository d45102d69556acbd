"""Output as its users take it: included and linked by C and C++ programs."""

import ctypes
import dataclasses
import subprocess

import numpy as np
import pytest

import fmatic as fm
from fmatic.api.output.formats import renamed
from fmatic.cli.main import main
from fmatic.ir.parser import parse_module
from fmatic.pipeline.passes import BY_NAME
from tests.harness.clang import load_text
from tests.harness.needs import require_module, require_tool

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
LANGUAGES = [("cc", "c"), ("g++", "c++"), ("clang", "c"), ("clang", "c++")]
PAIR = """\
define internal double @square(double %x) {
  %y = fmul double %x, %x
  ret double %y
}
define double @first(ptr noalias %x, i64 %i) {
  %p = getelementptr double, ptr %x, i64 %i
  %a = load double, ptr %p
  %b = call double @square(double %a)
  ret double %b
}
define double @second(ptr %x) {
  %a = call double @first(ptr %x, i64 1)
  %b = call double @square(double %a)
  %low = fcmp olt double %b, 1.0
  br i1 %low, label %stop, label %go
stop:
  call void @llvm.trap()
  unreachable
go:
  ret double %b
}
"""
PRODUCT = """\
func.func @product(%a: memref<2x4xf64>, %b: memref<4x4xf64>, %c: memref<2x4xf64>) {
  linalg.matmul ins(%a, %b : memref<2x4xf64>, memref<4x4xf64>) outs(%c : memref<2x4xf64>)
  return
}
"""


@fm.kernel
def pick(x, at, scale):
    return x[at] * scale, x.sum()


@fm.kernel
def waves(x, out):
    for i in range(x.shape[0]):
        out[i] = np.sin(x[i]) * np.exp(x[i]) + x[i] ** 3


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_program(body, headers, inputs, compiler="cc", language="c"):
    """The numbers that `body` passes to `show`."""
    includes = "".join(f'#include "{header}"\n' for header in headers * 2)
    text = f'#include <stdio.h>\n{includes}#define show(x) printf("%a\\n", (double)(x))\n'
    text += f"int main(void) {{ {body} return 0; }}\n"
    command = [require_tool(compiler), *WARNINGS, "-O2", "-x", language, "-", "-x", "none"]
    subprocess.run([*command, *inputs, "-o", "program"], input=text.encode(), check=True)
    printed = subprocess.run(["./program"], capture_output=True, check=True, text=True).stdout
    return [float.fromhex(line) for line in printed.split()]


@pytest.mark.parametrize(("compiler", "language"), LANGUAGES)
def test_a_program_links_an_einsum_and_a_kernel(compiler, language):
    stack = fm.compile("nij,njk->nik", "f64[n,2,2]", "f64[n,2,2]")
    kernel = fm.compile(pick, "f32[n]", "i64", "c64")
    for path in ("einsum.h", "einsum.s"):
        stack.save(path)
    for path in ("pick.h", "pick.o"):
        kernel.save(path)
    body = """
        double a[8] = {1, 2, 3, 4, 5, 6, 7, 8}, c[8];
        einsum(a, a, c, 2);
        show(c[1]); show(c[7]);
        float x[3] = {1, 2, 4}, z[2], total;
        int32_t status = -1;
        pick(x, 2, 0.5f, -3, z, &total, 3, &status);
        show(z[0]); show(z[1]); show(total); show(status);
        pick(x, 3, 0.5f, -3, z, &total, 3, &status);
        show(status);
    """
    found = run_program(body, ["einsum.h", "pick.h"], ["einsum.s", "pick.o"], compiler, language)
    assert found == [10, 106, 2, -12, 7, 0, 1]


def test_the_header_tells_shapes_aliasing_and_statuses(folder):
    fm.compile(pick, "f32[n]", "i64", "f32").save("pick.h")
    assert "1  IndexError" in (folder / "pick.h").read_text()
    fm.compile("nij,j->ni", "f64[n,3,4]", np.zeros(8)[::2]).save("einsum.h")
    text = (folder / "einsum.h").read_text()
    assert "void einsum(const double *x0, const double *x1, double *out, int64_t n);" in text
    for words in ("f64[n, 3, 4] in C order", "f64[4] with strides of (16) bytes", "No alias: "):
        assert words in text


def test_a_program_links_all_of_an_llvm_file(folder):
    load_text(folder, PAIR)
    for path in ("pair.h", "libpair.so"):
        assert main(["compile", "input.ll", "-o", path]) == 0
    body = """
        double x[2] = {3, 2};
        show(first(x, 0)); show(second(x));
    """
    assert run_program(body, ["pair.h"], ["./libpair.so"]) == [9, 16]
    assert not hasattr(ctypes.CDLL("./libpair.so"), "square")


def test_a_program_links_an_mlir_file(folder):
    require_module("xdsl")
    (folder / "a.mlir").write_text(PRODUCT)
    for kind in ("header", "obj"):
        assert (
            main(["compile", "a.mlir:product", "--name", "mine", "--emit", kind, "-o", kind]) == 0
        )
    body = """
        double a[16], c[8] = {100};
        for (int i = 0; i < 16; i++) a[i] = i;
        mine(a, a, c);
        show(c[0]); show(c[7]);
    """
    assert run_program(body, ["header"], ["obj"]) == [156, 218]


@pytest.mark.parametrize("assembler", ["cc", "clang"])
def test_assembled_text_gives_the_bits_of_the_jit(assembler, folder, monkeypatch):
    monkeypatch.setenv("CC", require_tool(assembler))
    code = fm.compile(waves, "f64[n]", "f64[n]", fastmath=True)
    code.save("waves.so")
    x = np.random.default_rng(0).normal(0, 30, 203)
    found, expected = np.zeros((2, 203))
    code(x, expected)
    function = ctypes.CDLL(str(folder / "waves.so")).waves
    function.argtypes = code.ctypes.argtypes
    status = [ctypes.byref(ctypes.c_int32())] * (len(function.argtypes) - 3)
    function(x.ctypes.data, found.ctypes.data, 203, *status)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize(("compiler", "language"), LANGUAGES)
def test_any_name_is_safe(compiler, language):
    spellings = {"rax": "rax", "class": "class_", "fma": "fma", "a */ b??/": "a____b___"}
    spellings |= {"größe": "gr__e", "9-lives": "x9_lives", "INT8_MAX": "INT8_MAX_"}
    spellings |= {'a"\nint3': "a__int3", "b\\": "b_", ".text": "_text", "f@plt": "f_plt", "": "x"}
    names = ["int", "*/ #error\\", "n"]
    code = fm.compile("i,i,i->", "f64[n]", "f64[n]", "f64[n]")
    pairs = zip(code.signature.arguments, names, strict=True)
    arguments = tuple(dataclasses.replace(argument, name=name) for argument, name in pairs)
    signature = dataclasses.replace(code.signature, arguments=arguments)
    program = dataclasses.replace(code.program, signature=signature)
    for number, name in enumerate(spellings):
        for suffix in ("h", "s"):
            fm.Compiled(renamed(program, {"einsum": name}), code.target).save(f"{number}.{suffix}")
    calls = "".join(f"show({spelt}(v, v, v, 2));" for spelt in spellings.values())
    headers, inputs = ([f"{n}.{suffix}" for n in range(len(spellings))] for suffix in "hs")
    found = run_program("double v[2] = {1, 2};" + calls, headers, inputs, compiler, language)
    assert found == [9] * len(spellings)


def test_exports_whose_names_look_alike_stay_apart(folder, capsys):
    require_module("wasmtime")
    names = ["a.b", "a-b", "a@b", "a\\\\b", "memset", "wasm_memset", "x.wat:/y"]
    functions = (f'(func (export "{x}") (result i32) i32.const {n})' for n, x in enumerate(names))
    (folder / "m.wat").write_text(f"(module {' '.join(functions)})")
    for path in ("m.h", "m.o"):
        assert main(["compile", "m.wat", "-o", path]) == 0
    spelt = ["a_b", "a_b_", "a_b__", "a_b___", "wasm_memset", "wasm_wasm_memset", "x_wat__y"]
    assert run_program("".join(f"show({x}());" for x in spelt), ["m.h"], ["m.o"]) == [*range(7)]
    assert main(["run", "m.wat:a.b"]) == main(["run", "m.wat:x.wat:/y"]) == 0
    assert capsys.readouterr().out == "0\n6\n"


def test_a_failure_leaves_the_old_file(folder, monkeypatch):
    code = fm.compile("i->", "f64[4]")
    (folder / "a.so").write_text("old")
    monkeypatch.setenv("CC", "false")
    with pytest.raises(OSError, match="`false` failed"):
        code.save(folder / "a.so")
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(OSError, match="needs a C compiler"):
        code.save("a.so")
    with pytest.raises(ValueError, match=r"\.s, "):
        code.save("a.txt")
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("a.so", "old")]


def test_saved_ir_runs(folder, capsys):
    load_text(folder, PAIR)["first"].save("first.fm")
    np.save("x.npy", np.array([2.0, 5.0]))
    for source in ("first.fm", "input.ll:first"):
        assert main(["run", source, "x.npy", "1"]) == 0
        assert capsys.readouterr().out == "25.0\n"
    assert main(["run", "input.ll", "x.npy"]) == 1
    assert "It has: first, second." in capsys.readouterr().err


def test_opt_runs_the_named_passes(folder, capsys):
    load_text(folder, PAIR)
    assert main(["opt", "input.ll:first", "--passes", "simplify"]) == 0
    assert "call" in capsys.readouterr().out
    assert main(["opt", "input.ll", "--passes", "inline,simplify"]) == 0
    assert list(parse_module(capsys.readouterr().out).functions) == ["first", "second"]
    assert main(["opt", "input.ll", "--passes", "inline,fast"]) == 1
    assert all(f"\n{name} " in said for said in [capsys.readouterr().err] for name in BY_NAME)


@pytest.mark.parametrize("name", [*BY_NAME, ",".join(BY_NAME)])
def test_each_pass_gives_ir_that_reads_back(name, folder, capsys):
    (folder / "a.py").write_text("def f(x, y):\n    for i in range(len(x)):\n        y[i] += x[i]")
    assert main(["opt", "a.py:f", "--arg", "f32[n]", "--arg", "f32[m]", "--passes", name]) == 0
    assert "f" in parse_module(capsys.readouterr().out).functions
