import re

import pytest

import fmatic as fm
from benchmarks.c_programs import (
    ARRAY_KERNELS,
    ARRAYS_SOURCE,
    FIXED_SIZE,
    FORMS,
    KERNELS,
    SOURCE,
    outcome,
    typed_like,
)
from fmatic import targets
from fmatic.ir import remarks
from fmatic.pipeline import driver
from tests.harness.clang import load_c, reference


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    return reference(tmp_path_factory.mktemp("strict"), SOURCE, "-O2")


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2"])
def test_each_kernel_gives_the_bits_of_clangs_strict_build(level, strict, tmp_path):
    library = load_c(tmp_path, SOURCE, level)
    assert list(library) == list(KERNELS)
    for name, make_arguments in KERNELS.items():
        ours = library[name].ctypes
        for sizes in [(203, 19), (3, 2), (1, 1)]:
            arguments = make_arguments(*sizes)
            found = outcome(ours, arguments)
            expected = outcome(typed_like(ours, strict, name), arguments)
            assert [a.tobytes() for a in found] == [a.tobytes() for a in expected], name


def test_what_llvm_disguises_is_planned_as_it_was_written(tmp_path):
    source = tmp_path / "reversed.c"
    source.write_text("""void f(long n, float *restrict x, float *restrict y) {
        for (long i = 0; i < n; i++) y[i] = x[n - 1 - i];
    }""")
    unit = load_c(tmp_path, source, "-O1").unit
    code = fm.Compiled(unit.program("f"), targets.lookup("avx2")).asm
    assert "vperm" in code and "gather" not in code
    assert "call" not in load_c(tmp_path, SOURCE, "-O1")["gemm_rows"].ir


@pytest.mark.parametrize("level", ["-O0", "-O1"])
def test_loops_are_recovered_and_get_lanes(level, tmp_path):
    unit = load_c(tmp_path, SOURCE, level, "-ffast-math", "-ffp-contract=on").unit
    scalar = []
    for name in KERNELS:
        with remarks.collecting() as said:
            driver.optimise(unit.program(name).module, targets.lookup("avx2"))
        if not any(re.search(r"\d lanes", remark.text) for remark in said):
            scalar.append(name)
    assert scalar == ["biquad"]  # a recurrence


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_array_gives_the_bits_of_clangs_strict_build(form, tmp_path):
    flag = f"-D{form.upper()}"
    library = load_c(tmp_path, ARRAYS_SOURCE, "-O1", flag)
    strict = reference(tmp_path, ARRAYS_SOURCE, "-O2", flag)
    for name, make_arguments in ARRAY_KERNELS.items():
        ours, (n, *arrays) = library[name].ctypes, make_arguments(FIXED_SIZE)
        for arguments in (n, *arrays), (n - 7, *arrays), (1, *arrays):
            found = outcome(ours, arguments)
            expected = outcome(typed_like(ours, strict, name), arguments)
            assert [a.tobytes() for a in found] == [a.tobytes() for a in expected], name
