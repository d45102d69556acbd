"""16-bit floats in kernels, C and MLIR, on every CPU target, beside NumPy and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

import fmatic as fm
from tests.harness.clang import load_c, load_text
from tests.harness.halves import DTYPES, HALVES, assert_same_floats, every, whole
from tests.harness.mlir import file_of
from tests.harness.running import TARGETS, X86_TARGETS, compiled, run_program

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
targets = pytest.mark.parametrize("target", [*TARGETS, *["arrowlake"] * bool(X86_TARGETS)])
halves = pytest.mark.parametrize("half", HALVES)
C_TYPES = {"bf16": "__bf16", "f16": "_Float16"}
SOURCE = """
void mixed(long n, T *restrict out, T *x, T *y) {
  for (long i = 0; i < n; i++) out[i] = x[i] < y[i] ? x[i] * y[i] + x[i] : -x[i] / y[i];
}
T dot(long n, T first, T *x, T *y) {
  float sum = first;
  for (long i = 0; i < n; i++) sum += (float)x[i] * (float)y[i];
  return sum;
}
void from_signed(long n, T *restrict out, long *x) {
  for (long i = 0; i < n; i++) out[i] = x[i];
}
void from_unsigned(long n, T *restrict out, unsigned long *x) {
  for (long i = 0; i < n; i++) out[i] = x[i];
}
"""


def operands(half):
    """Of every size, and with the zeros, infinities and NaNs among them."""
    special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1] * 2, DTYPES[half])
    x, y = np.random.default_rng(0).choice(every(half), (2, 501))
    return np.concatenate([special, x]), np.concatenate([np.sort(special), y])


def mixed(x, y):
    return np.where(x < y, x * y + x, -x / y)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """As clang writes them with a rounding after each operation."""
    folder, found = tmp_path_factory.mktemp("halves"), {}
    each = [f"-Xclang=-f{name}16-excess-precision=none" for name in ("float", "bfloat")]
    for half, name in C_TYPES.items():
        (source := folder / f"{half}.c").write_text(SOURCE)
        found[half] = load_c(folder, source, "-O2", f"-DT={name}", *each)
    return found


def call_c(library, name, target, *arguments):
    return compiled(library[name].program.module, target, name)(*arguments)


@targets
@halves
def test_a_kernel_rounds_after_each_operation(half, target):
    program = fm.kernel(mixed).program([f"{half}[n]"] * 2)
    assert_same_floats(run_program(program, target, *operands(half)), mixed(*operands(half)))


@halves
def test_a_kernel_rounds_a_product_once(half, target):
    kernel = fm.kernel(lambda a, b, bias: (fm.matmul(a, b), a.dot(b).astype(np.float32) + bias))
    a, b, bias = whole(half, 5, 9) / 8, whole(half, 9, 19) / 8, whole("f32", 19)
    program = kernel.program([f"{half}[5,9]", f"{half}[9,19]", "f32[19]"])
    product, total = run_program(program, target, a, b, bias)
    assert_same_floats(product, (a.astype("f4") @ b.astype("f4")).astype(a.dtype))
    assert_same_floats(total, product + bias)


@targets
@halves
def test_c(half, target, libraries):
    x, y = operands(half)
    call_c(libraries[half], "mixed", target, len(x), out := np.zeros_like(x), x, y)
    assert_same_floats(out, mixed(x, y))
    x, y = whole(half, 2, 37)
    first = x[:1].view("u2" if half == "bf16" else x.dtype)[0]  # as the harness holds a scalar
    total = call_c(libraries[half], "dot", target, 37, first, x, y)
    assert total.tobytes() == (x[0] + x.astype("f4") @ y.astype("f4")).astype(x.dtype).tobytes()


def beside_ties(element):
    """Integers that would become ties if they were first rounded to a wider float."""
    limits = np.iinfo(f"{element[0]}{int(element[1:]) // 8}")
    ties = [tie << shift for shift in range(56) for tie in (257, 259)]
    near = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    numbers = [n for n in (*near, 0, limits.min, limits.max) if limits.min <= n <= limits.max]
    places = [2 ** max(abs(n).bit_length() - 8, 0) for n in numbers]
    rounded = [float(round(Fraction(n, p)) * p) for n, p in zip(numbers, places, strict=True)]
    return np.array(numbers, limits.dtype), np.array(rounded, DTYPES["bf16"])


@pytest.mark.parametrize("element", ["i32", "i64", "u64"])
def test_an_integer_is_rounded_once(element, target, libraries):
    x, expected = beside_ties(element)
    dtype, signed = expected.dtype, element[0] == "i"
    kernel = fm.kernel(lambda x: x.astype(dtype)).program([f"{element}[n]"])
    assert_same_floats(run_program(kernel, target, x), expected)

    given = f"i{element[1:]}"
    text = f"""func.func @f(%x: memref<?x{given}>, %y: memref<?xbf16>) {{
      linalg.map ins(%x : memref<?x{given}>) outs(%y : memref<?xbf16>) (%a: {given}, %_: bf16) {{
        %b = arith.{"s" if signed else "u"}itofp %a : {given} to bf16
        linalg.yield %b : bf16
      }}
      return
    }}"""
    run_program(file_of(text).program("f"), target, x, out := np.zeros_like(expected))
    assert_same_floats(out, expected)

    name, out = "from_signed" if signed else "from_unsigned", np.zeros_like(expected)
    call_c(libraries["bf16"], name, target, len(x), out, x.astype(f"{element[0]}8"))
    assert_same_floats(out, expected)


FMA_LLVM = """
declare <8 x bfloat> @llvm.fma.v8bf16(<8 x bfloat>, <8 x bfloat>, <8 x bfloat>)
define void @f(ptr %x, ptr %y) {
  %a = load <8 x bfloat>, ptr %x, align 2
  %c = load <8 x bfloat>, ptr %y, align 2
  %r = call <8 x bfloat> @llvm.fma.v8bf16(<8 x bfloat> %a, <8 x bfloat> %a, <8 x bfloat> %c)
  store <8 x bfloat> %r, ptr %y, align 2
  ret void
}"""
FMA_MLIR = """
func.func @f(%a: vector<8xbf16>, %c: vector<8xbf16>) -> vector<8xbf16> {
  %r = vector.fma %a, %a, %c : vector<8xbf16>
  return %r : vector<8xbf16>
}"""


def test_a_tiny_addend_breaks_an_fmas_tie(target, tmp_path):
    tiny, root, below, above = 2.0**-100, 1 + 2.0**-4, 1.125, 1.125 + 2.0**-7
    cases = [(root, tiny, above), (root, -tiny, below), (root, 0, below), (1, -tiny, 1)]
    cases += [(np.inf, -1, np.inf), (root, np.nan, np.nan), (0, tiny, tiny), (3, -8, 1)]
    a, c, expected = np.array(cases, DTYPES["bf16"]).T.copy()
    assert_same_floats(run_program(file_of(FMA_MLIR).program("f"), target, a, c), expected)
    call_c(load_text(tmp_path, FMA_LLVM), "f", target, a, c)
    assert_same_floats(c, expected)
