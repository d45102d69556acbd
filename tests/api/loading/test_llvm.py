"""Files with globals and outside calls, from Python."""

import ctypes
import ctypes.util
import gc
import subprocess

import numpy as np
import pytest

import fmatic as fm
from fmatic.cli.main import main
from fmatic.ir.parser import parse_program
from tests.harness.clang import load_c
from tests.harness.needs import require_tool

SOURCE = r"""
#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
int calls;
double table[3][20] = {{1, 2}, {3}};
const float limits[2] = {1, 2};
struct { char tag; double weight; } item = {'a', 0.5};
static double *cursor = &table[1][0];
extern double outside_scale;
double outside(double);
__attribute__((constructor)) static void start(void) { srand(1); calls = 100; }

double next(void) { calls++; return *cursor++ * item.weight; }
const float *where(void) { return limits; }
double scaled(double x) { return outside(x) * outside_scale; }
int spell(char *text, const char *format, double x) { return sprintf(text, format, x, calls); }
static int falling(const void *a, const void *b) { return *(int *)b - *(int *)a; }
void sort(int *x, long n) { qsort(x, n, sizeof *x, falling); }
double twice(double (*f)(double), double x) { return f(f(x)); }

static void need(int holds, ...) {
    va_list rest;
    va_start(rest, holds);
    calls = va_arg(rest, int) + va_arg(rest, double);
    va_end(rest);
    if (!holds) exit(1);
}
static double root(double x) { need(x >= 0, 7, x); return __builtin_sqrt(x); }
static double half(double x) { return x / 2; }
double (*choices[])(double) = {root, half};
double choose(int which, double x) { return choices[which](x); }

double third(int mode) {
#pragma STDC FENV_ACCESS ON
    fesetround(mode);
    double x = 1.0 / 3.0;
    fesetround(FE_TONEAREST);
    return x;
}
double spread(void) { return third(FE_UPWARD) - third(FE_DOWNWARD); }
"""


@pytest.fixture(scope="module", params=["-O0", "-O2"])
def path(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("linked")
    (folder / "file.c").write_text(SOURCE)
    return load_c(folder, folder / "file.c", request.param).path


@pytest.fixture(scope="module")
def library(path):
    return fm.load(path)


def test_a_global_is_an_array_that_the_functions_share(path):
    library = fm.load(path)
    found = library.globals
    assert (found["calls"].dtype, found["calls"].shape, found["calls"]) == (np.int32, (), 100)
    assert (found["table"].dtype, found["table"].shape) == (np.float64, (3, 20))
    assert found["item"].tolist()[::2] == (ord("a"), 0.5)  # clang spells the padding out
    found["table"][1, 1], found["calls"] = 8, 0
    assert [library["next"](), library["next"](), found["calls"]] == [1.5, 4, 2]
    assert library["where"]() == found["limits"].ctypes.data
    with pytest.raises(ValueError, match="read-only"):
        found["limits"] = 0
    assert fm.load(path).globals["calls"] == 100
    table, function = found["table"], library["next"].ctypes
    del library, found
    gc.collect()
    table[1, 2] = 5
    assert function() == 2.5


def test_the_process_supplies_what_the_file_lacks(library):
    text, numbers = np.zeros(40, np.uint8), np.array([3, 9, 1, 4], np.int32)
    library.globals["calls"] = 12
    assert text[: library["spell"](text, b"%.2f of %d", 0.375)].tobytes() == b"0.38 of 12"
    library["sort"](numbers, 4)
    assert numbers.tolist() == [9, 4, 3, 1]
    assert parse_program(library["spell"].ir).module.functions.keys() == {"spell"}


def test_named_libraries_supply_the_rest(path, library, tmp_path):
    with pytest.raises(fm.CompileError, match=r"(?s)`outside\w*` is not defined.*libraries="):
        library["scaled"]
    source, shared = tmp_path / "other.c", tmp_path / "libother.so"
    source.write_text("double outside_scale = 3; double outside(double x) { return x + 1; }")
    subprocess.run([require_tool("clang"), "-shared", "-fPIC", source, "-o", shared], check=True)
    linked = fm.load(path, libraries=["m", shared])
    linked.globals["outside_scale"] = 4
    assert linked["scaled"](1.0) == 8
    with pytest.raises(OSError, match="nowhere"):
        fm.load(path, libraries="nowhere")


def test_a_pointer_may_be_a_function_of_ctypes(library):
    assert library["twice"](ctypes.CDLL(ctypes.util.find_library("m")).sqrt, 81.0) == 3
    callback = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: x + 1)
    assert library["twice"](callback, 1.0) == 3


def test_an_exit_behind_a_pointer_raises(library):
    assert [library["choose"](which, 9.0) for which in (0, 1)] == [3, 4.5]
    with pytest.raises(AssertionError, match="`exit`"):
        library["choose"](0, -2.0)
    assert library.globals["calls"] == 5


def test_the_rounding_mode_is_followed(library):
    assert library["spread"]() == 2.0**-54


def test_saved_functions_share_their_files_globals(path, library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library["next"].save("next.o")
    library["next"].save("next.h")
    assert main(["compile", f"{path}:spell", "--name", "say", "-o", "say.o"]) == 0
    (tmp_path / "main.c").write_text("""#include "next.h"
        int say(char *, const char *, double), puts(const char *);
        int main(void) { char text[40]; say(text, "%g %d", next()); puts(text); }""")
    subprocess.run([require_tool("clang"), "main.c", "next.o", "say.o"], check=True)
    assert subprocess.check_output(["./a.out"]) == b"1.5 1\n"
