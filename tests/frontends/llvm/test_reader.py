import sys

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.graph import DEEPEST
from fmatic.frontends.llvm import listing, reader
from fmatic.frontends.unit import LARGEST_FILE
from fmatic.ir.parser import parse_program
from fmatic.ir.printer import to_text
from tests.harness.clang import load_text

GOOD = """\
@total = global double 0.0
@weights = constant [2 x float] [float 0.5, float 0x7FF0000000000000]
@own = thread_local global i8 0
declare double @elsewhere(double)
declare double @exp(double)
declare void @abort() noreturn

define double @plain(double %a, double %b, double %c) {
  %p = fmul double %a, %b
  %s = fadd double %p, %c
  ret double %s
}
define double @half_marked(double %a, double %b, double %c) {
  %p = fmul double %a, %b
  %s = fadd fast double %p, %c
  ret double %s
}
define double @marked(double %a, double %b, double %c) {
  %p = fmul contract double %a, %b
  %n = fneg double %p
  %s = fsub contract double %c, %n
  ret double %s
}
define double @fenced(double %a, double %b, double %c) {
  %p = fmul fast double %a, %b
  %f = call double @llvm.arithmetic.fence.f64(double %p)
  %s = fadd fast double %f, %c
  ret double %s
}
define double @either(double %a, double %b, double %c) {
  %s = call double @llvm.fmuladd.f64(double %a, double %b, double %c)
  ret double %s
}
define double @widened(float %a, double %c) {
  %p = fmul contract float %a, %a
  %w = fpext float %p to double
  %s = fadd contract double %w, %c
  ret double %s
}
define {<3 x float>, i1} @vectors(<3 x float> %v, {float, i8} %pair) {
  %s = extractvalue {float, i8} %pair, 0
  %w = insertelement <3 x float> %v, float %s, i32 1
  %r = insertvalue {<3 x float>, i1} {<3 x float> poison, i1 true}, <3 x float> %w, 0
  ret {<3 x float>, i1} %r
}
define float @twice(ptr %x) {
  %a = load volatile float, ptr %x
  %unused = load volatile float, ptr %x
  %w = load float, ptr getelementptr (float, ptr @weights, i64 1)
  %s = fmul float %a, %w
  ret float %s
}
define void @copy(ptr noalias %from, ptr noalias %to) {
  %slot = alloca ptr
  store ptr %from, ptr %slot
  %again = load ptr, ptr %slot
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %again, i64 1000, i1 false)
  ret void
}
define zeroext i8 @divide(i8 zeroext %a, i8 zeroext %b) {
  %q = udiv i8 %a, %b
  ret i8 %q
}
define double @"a name"(double %x) {
  %low = fcmp olt double %x, 0.0
  br i1 %low, label %stop, label %go
stop:
  store double %x, ptr @total
  call void @abort()
  unreachable
go:
  %e = call double @exp(double %x)
  ret double %e
}
"""
REFUSED = {
    "%x = atomicrmw uinc_wrap ptr %p, i32 1 seq_cst": "`atomicrmw uinc_wrap`",
    "%x = load x86_fp80, ptr %p": "the type `x86_fp80`",
    "%x = load i129, ptr %p": "the type `i129`",
    "%x = load <vscale x 2 x double>, ptr %p": "a scalable vector",
    "%x = load <512 x i8>, ptr %p": "at most 256 lanes",
    "%x = load [100000000000 x i8], ptr %p": "more than 4096 parts",
    "%x = load i8, ptr @own": "`@own` is thread-local",
    "%x = call double @elsewhere(double 1.0)": "`elsewhere` is not defined",
    "call preserve_allcc void %p()": "convention `preserve_allcc`",
    "call void %p(<8 x float> zeroinitializer)": "over 16 bytes",
    "%x = call float @llvm.experimental.constrained.fadd.f32(float 1.0, float 0.5, "
    'metadata !"round.upward", metadata !"fpexcept.strict")': "rounding mode `round.upward`",
    "%x = call i64 @llvm.readcyclecounter()": "`llvm.readcyclecounter`",
    'call void asm "nop", ""()': "inline assembly",
    "%x = alloca [10000000000000 x i8]": "larger than any memory",
}
TEXT = GOOD + "".join(
    f"define void @bad{n}(ptr %p, i1 %c) {{\n  ; a comment\n\n  {body}\n  ret void\n}}\n"
    for n, body in enumerate(REFUSED)
)
X = 1 + 2.0**-30


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return load_text(tmp_path_factory.mktemp("reader"), TEXT)


@pytest.mark.parametrize(("number", "body"), list(enumerate(REFUSED)))
def test_what_is_unsupported_is_named_and_placed(number, body, library):
    assert f"bad{number}" in library
    with pytest.raises(fm.CompileError, match=REFUSED[body]) as caught:
        library[f"bad{number}"]
    place = caught.value.location
    assert place.text.strip() in body.split("\n")
    assert TEXT.split("\n")[place.line - 1] == place.text
    assert library["plain"](2.0, 3.0, 1.0) == 7


def test_each_instruction_has_its_own_flags(library, tmp_path):
    fused = {"plain": 0, "half_marked": 0, "marked": 1, "fenced": 0, "either": 1}
    assert {name: library[name](X, X, -X * X) * 2**60 for name in fused} == fused
    assert library["widened"](1 + 2.0**-20, -1 - 2.0**-19) == 2.0**-40
    relaxed = load_text(tmp_path, GOOD, fastmath="contract")
    assert [relaxed[name](X, X, -X * X) for name in ("plain", "fenced")] == [2.0**-60, 0]


def test_vectors_pass_as_arrays_and_aggregates_as_their_parts(library):
    vector, flag = library["vectors"](np.ones(3, np.float32), 5.0, 0)
    assert (vector.tolist(), flag) == ([1, 5, 1], True)


def test_a_volatile_load_stays(library):
    assert library["twice"](np.array([-2], np.float32)) == -np.inf
    assert library["twice"].asm.count("[rdi]") == 2


def test_only_an_array_that_may_be_written_must_be_writeable(library):
    source, target = np.frombuffer(bytes(range(250)) * 4, np.uint8), np.zeros(1000, np.uint8)
    library["copy"](source, target)
    assert np.array_equal(source, target)
    with pytest.raises(ValueError, match="read-only"):
        library["copy"](target, source)
    with pytest.raises(ValueError, match="contiguous"):
        library["copy"](np.zeros(2000, np.uint8)[::2], target)


def test_a_division_by_zero_does_not_end_the_process(library):
    assert library["divide"](250, 2) == 125
    assert 0 <= library["divide"](250, 0) < 256


def test_a_call_that_never_returns_raises(library):
    assert library["a name"](1.0) == pytest.approx(np.e, rel=3e-16)
    with pytest.raises(AssertionError, match="abort"):
        library["a name"](-1.0)


@pytest.mark.parametrize("name", ["copy", "a name", "vectors"])
def test_the_ir_reads_back(name, library):
    assert to_text(parse_program(library[name].ir)) == library[name].ir


def test_a_function_never_calls_itself_in_place_of_the_library(tmp_path):
    text = """define void @memset(ptr %p, i64 %n) {
      call void @llvm.memset(ptr %p, i8 1, i64 %n, i1 false)
      ret void
    }"""
    with pytest.raises(fm.CompileError, match="needs the C library's `memset`"):
        load_text(tmp_path, text)["memset"]


def test_a_byte_order_mark_and_carriage_returns_change_nothing(tmp_path, library):
    marked = load_text(tmp_path, "\ufeff" + TEXT.replace("\n", "\r\n"))
    assert marked["copy"].ir == library["copy"].ir


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        ("\ndefine void @f() {\n  %x = fadd double 1.0\n}", "expected ','", 4),
        (
            "define i8 @f() {\n  %x = add i8 %y, 1\n  %y = add i8 1, 1\n  ret i8 %x\n}",
            "dominate",
            2,
        ),
        ('target datalayout = "e-p:32:32"', "not 64-bit", 0),
        ("\n\0define", "zero byte", 2),
        ("@x = constant " + "[1 x " * 100_000, "nest more than", 0),
    ],
    ids=range(5),
)
def test_a_bad_file_is_refused(text, cause, line, tmp_path):
    with pytest.raises(fm.CompileError, match=cause) as caught:
        load_text(tmp_path, text)
    assert caught.value.location.line == line


@pytest.mark.parametrize("data", [b"", b"BC\xc0\xde" + bytes(range(252))])
def test_damaged_bitcode_is_refused(data, tmp_path):
    (tmp_path / "a.bc").write_bytes(data)
    with pytest.raises(fm.CompileError, match=r"a\.bc"):
        fm.load(tmp_path / "a.bc")


def test_the_limits_of_size(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MOST_INSTRUCTIONS", 3)
    with pytest.raises(fm.CompileError, match="more than 3 lines"):
        load_text(tmp_path, GOOD)["copy"]
    with open(tmp_path / "large.ll", "wb") as stream:
        stream.truncate(LARGEST_FILE + 1)
    with pytest.raises(fm.CompileError, match="larger than 64 MiB"):
        fm.load(tmp_path / "large.ll")


def test_depth_is_limited_but_length_is_not(tmp_path):
    count = 3 * DEEPEST
    deep = [f"a{n}: br label %a{n + 1}" for n in range(count)] + [f"a{count}: br label %b0"]
    deep += [f"b{n}: br i1 %c, label %a{count - n}, label %b{n + 1}" for n in range(count)]
    long = [
        f"a{n}: %t{n} = icmp eq i32 %x, {n}\n br i1 %t{n}, label %end, label %a{n + 1}"
        for n in range(count)
    ]
    values = "".join(f"[{n * n}, %a{n}], " for n in range(count))
    text = "\n".join(
        [
            *("define void @deep(i1 %c) {\nbr label %a0", *deep, f"b{count}: ret void\n}}"),
            *("define i32 @long(i32 %x) {\nbr label %a0", *long, f"a{count}: br label %end"),
            f"end: %r = phi i32 {values}[-1, %a{count}]\n ret i32 %r\n}}",
        ]
    )
    library = load_text(tmp_path, text)
    assert [library["long"](x) for x in (3, count - 1, count)] == [9, (count - 1) ** 2, -1]
    with pytest.raises(fm.CompileError, match=f"more than {DEEPEST} deep"):
        library["deep"]


def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    monkeypatch.delitem(sys.modules, reader.__name__)
    with pytest.raises(ImportError, match=r"pip install 'fmatic\[llvm\]'"):
        fm.load(tmp_path / "a.ll")


def test_the_library_is_a_mapping(library, tmp_path):
    assert library["plain"] is library["plain"]
    assert library.get("elsewhere") is None
    (tmp_path / "A.LL").write_text(GOOD)
    assert list(fm.load(tmp_path / "A.LL")) == list(library)[: -len(REFUSED)]
    with pytest.raises(fm.CompileError, match=r"\.ll"):
        fm.load(tmp_path / "a.c")
