"""Each kind of random program, and its oracle. A check takes a seed and an installed machine."""

import ctypes
import itertools
import platform
import random
import tempfile
from functools import lru_cache, partial
from pathlib import Path

import ml_dtypes
import numpy as np

import fmatic as fm
from benchmarks.c_programs import build_ir
from fmatic.api.loading.load import open_library, read_unit
from fmatic.ir.signature import ArrayType
from fmatic.runtime.arrays import dtype_of
from tests.fuzz.machines import outcome
from tests.harness import clang, einsums, nests, programs, wasm_modules
from tests.harness.guarded import guarded, guarded_bytes, relocated
from tests.harness.kernels import assert_same, sample
from tests.harness.needs import require_tool
from tests.harness.numpy_calls import check_views
from tests.harness.random_c import Jumps, Loops
from tests.harness.random_item_kernels import FLAGS, random_item_kernel
from tests.harness.random_kernels import from_text, random_kernel
from tests.harness.random_list_kernels import check_lists, random_list_kernel
from tests.harness.random_loop_kernels import EXTENTS, random_loop_kernel
from tests.harness.random_mlir import random_generic, random_vector_code
from tests.harness.random_number_kernels import check_numbers, random_number_kernel
from tests.harness.random_row_kernels import random_row_kernel
from tests.harness.random_search_kernels import random_search_kernel
from tests.harness.random_smooth_kernels import check_smooth_kernel, random_smooth_kernel
from tests.harness.random_view_kernels import random_view_kernel
from tests.harness.running import compiled
from tests.harness.wasm import Pair

LONG_EXTENTS = (*einsums.EXTENTS * 2, 31, 63, 64, 65, 96, 97, 127, 130, 259, 1031, 4099)
_C_FUNCTIONS = 24  # in one file, so that clang is seldom started
_C_FLAGS = ("-O0", "-O1", "-O1", "-O2", "-O3 -mavx2 -mfma", "-O3 -mavx512f", "-Os")


def _assert_equal(found, expected):
    """As numbers, so that the sign of a zero and the width of the type do not count."""
    wide = [np.asarray(x).astype(complex) for x in (found, expected)]
    assert wide[0].shape == wide[1].shape, (wide[0].shape, wide[1].shape)
    if not np.array_equal(*wide):
        np.testing.assert_array_equal(*wide)


def einsum(seed, machine):
    source = random.Random(f"einsum {seed}")
    dtypes = source.choice([einsums.DTYPES] * 6 + [[ml_dtypes.bfloat16] * 3 + ["f4"]])
    work = source.choice([300, 3000, 3000, 20_000]) // (4 if machine.is_gpu else 1)
    case = einsums.random_einsum(seed, most_work=work, extents=LONG_EXTENTS, dtypes=dtypes)
    case = case._replace(operands=machine.spread(case.operands))
    print(case)
    function, operands = machine.einsum(case.text), case.operands
    expected = case.exact()
    if (
        len(operands) > 1
        and operands[0].size < 300
        and source.random() < 0.15
        and not machine.is_gpu
    ):
        operands[0] = operands[0] * (operands[0].real > 0)
        expected, known = case.exact(), fm.constant(operands[0], sparse=source.random() < 0.7)
        function, operands = partial(function, known), operands[1:]
        print("the first operand is", known)
    if len(operands) == len(case.operands) and source.random() < (0.5 if machine.far else 0.1):
        function = fm.compile(case.text, *operands, target=machine.name)
    elif expected.ndim and source.random() < 0.3:
        (out,) = machine.spread([einsums.laid_out(source, np.full_like(expected, np.nan))])
        print("out has strides", out.strides)
        function, operands = partial(_into_last, function), [*operands, out]
    for result, _ in machine.outcomes(function, *operands):
        assert result.dtype == expected.dtype
        _assert_equal(result, expected)


def _into_last(function, *arrays):
    return function(*arrays[:-1], out=arrays[-1])


def varied_calls(seed, machine):
    """One function meets calls that are nearly alike, which its entry must tell apart."""
    source = random.Random(f"calls {seed}")
    cases = [einsums.random_einsum(seed, most_work=2000, extents=LONG_EXTENTS)]
    while len(cases) < 4:
        operands = list(source.choice(cases).operands)
        at = source.randrange(len(operands))
        extent = source.choice([n for x in operands for n in x.shape] or [1])
        part = slice(max(1, extent - source.choice([1, 2, extent // 2])))
        shorter = [
            x[*(part if n == extent else slice(None) for n in x.shape), ...] for x in operands
        ]
        operands[at] = source.choice([np.flip(operands[at]), operands[at].copy("F")])[...]
        choices = operands, shorter, [x.copy() for x in shorter]
        cases.append(cases[0]._replace(operands=source.choice(choices)))
    function, answers = machine.einsum(cases[0].text), [case.exact() for case in cases]
    for number in source.choices(range(len(cases)), k=20):
        print(cases[number])
        _assert_equal(outcome(function, *cases[number].operands)[0], answers[number])


def item_kernel(seed, machine):
    case = random_item_kernel(seed)
    print(case.text, case.signature, case.fastmath, einsums.Einsum("", case.arguments))
    kernel = fm.kernel(from_text(case.text), signature=case.signature, fastmath=case.fastmath)
    for result, _ in machine.outcomes(kernel, *machine.spread(case.arguments)):
        _assert_equal(result, case.expected)


def _matches_python(text, arguments, machine):
    print(text)
    function, arguments = from_text(text), machine.spread(arguments)
    expected = outcome(function, *arguments)
    for found in machine.outcomes(fm.kernel(function), *arguments):
        assert_same(found, expected)


def mixed_kernel(seed, machine):
    _matches_python(*random_kernel(seed), machine)


def row_kernel(seed, machine):
    text, arguments = random_row_kernel(seed)
    print(text, einsums.Einsum("", arguments))
    function = from_text(text)
    expected, after = outcome(function, *arguments)
    for found, copies in machine.outcomes(fm.kernel(function, fastmath={"reassoc"}), *arguments):
        if isinstance(expected, type):  # after an error, other rows may or may not have run
            assert found is expected
            continue
        answers = [x if isinstance(x, tuple) else [x] * (x is not None) for x in (found, expected)]
        for pair in zip([*answers[0], *copies], [*answers[1], *after], strict=True):
            _assert_equal(*pair)


def matrix_items(seed, machine):
    """Items that are large enough for tensor cores, with something on each side of the product."""
    source, numbers = random.Random(f"matrices {seed}"), np.random.default_rng(seed)
    m, k, n = (source.choice([8, 13, 16, 17, 24, 32, 40]) for _ in range(3))
    left, right = source.choice(["a", "a", "(a + a)"]), source.choice(["b", "b[::-1]", "(-b)"])
    formula = source.choice(["{} @ {}", "np.maximum({} @ {}, 0) + c", "({1}.T @ {0}.T).T - c"])
    text = f"def f(a, b, c):\n    return {formula.format(left, right)}\n"
    dtype, count = source.choice(["f2", "f8"]), source.choice([(), (1,), (5,)])
    shapes = [(*count, m, k), (*source.choice([(), count]), k, n), (m, n)]
    a, b, c = (numbers.integers(-2, 3, shape).astype(dtype) for shape in shapes)
    a = a.mT.copy().mT if source.random() < 0.3 else a
    print(text, einsums.Einsum("", [a, b, c]))
    function = from_text(text)
    expected = np.vectorize(function, signature="(m,k),(k,n),(m,n)->(m,n)")(a, b, c)
    kernel = fm.kernel(function, signature="(m,k),(k,n),(m,n)->(m,n)")
    for result, _ in machine.outcomes(kernel, a, b, c):
        _assert_equal(result, expected)


def loop_kernel(seed, machine):
    text, arguments = random_loop_kernel(seed)
    values = arguments()
    if seed % 8 == 0:
        values = [x.astype("f2") if _is_real(x) else x for x in values]
    _matches_python(text, values, machine)


def search_kernel(seed, machine):
    _matches_python(*random_search_kernel(seed), machine)


def number_kernel(seed, machine):
    text, arguments = random_number_kernel(seed)
    print(text, arguments)
    check_numbers(text, arguments)


def view_kernel(seed, machine):
    text, arguments = random_view_kernel(seed)
    print(text)
    check_views(
        text,
        lambda variant: relocated(arguments(variant), partial(guarded_bytes, side=machine.side)),
    )


def list_kernel(seed, machine):
    text = random_list_kernel(seed)
    print(text)
    check_lists(text)


def derivative(seed, machine):
    text, *arguments = random_smooth_kernel(seed)
    print(text)
    check_smooth_kernel(text, *arguments)


def _is_real(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def relaxed_kernel(seed, machine):
    """Loops under fast-math flags, on whole numbers that stay too small to be rounded."""
    for attempt in itertools.count(100 * seed + (1 << 40)):
        text, arguments = random_loop_kernel(attempt)
        text, values = text.replace(" / (1 + ", " * (1 + "), [*arguments()[:-1], 2.0]
        for array in filter(_is_real, values):
            array.round(out=array)
        answer, after = outcome(function := from_text(text), *values)
        numbers = [*(() if isinstance(answer, type) else answer), *after]
        if all(np.all(abs(np.asarray(x, float)) < 1e4) for x in numbers):
            break
    flags = {"reassoc", *random.Random(seed).sample(FLAGS, seed % len(FLAGS))}
    print(text, flags)
    for found, copies in machine.outcomes(fm.kernel(function, fastmath=flags), *values):
        if isinstance(answer, type):
            assert found is answer
        for pair in zip([*(() if found is answer else found), *copies], numbers, strict=True):
            _assert_equal(*pair)


def _mlir(make, seed, machine):
    case = make(seed)
    print(case.text, einsums.Einsum("", case.arguments))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "random.mlir")
        path.write_text(case.text)
        function = fm.load(path, target=machine.name)["f"]
    for _, (*inputs, result) in machine.outcomes(function, *case.arguments):
        _assert_equal(result, case.expected.astype(result.dtype))
        assert_same(inputs, case.arguments[:-1])


@lru_cache(maxsize=2)
def _c_file(writer, first):
    """The functions as fmatic reads their LLVM IR, the folder, and clang's own build of them."""
    folder = tempfile.TemporaryDirectory()
    source = Path(folder.name, "random.c")
    source.write_text(
        "".join(writer(n).function(f"f{n}") for n in range(first, first + _C_FUNCTIONS))
    )
    flags = [*clang.STRICT, "-fno-math-errno", *random.Random(first).choice(_C_FLAGS).split()]
    if platform.machine() != "x86_64":
        flags = [flag for flag in flags if not flag.startswith("-m")]
    path = build_ir(require_tool("clang"), source, source.with_suffix(".ll"), flags)
    return read_unit(str(path)), folder, clang.reference(source.parent, source)


def _matches_clang(writer, seed, machine, calls):
    print(writer(seed).function("f"))
    unit, _, library = _c_file(writer, seed - seed % _C_FUNCTIONS)
    function = open_library("random.ll", unit, machine.target, None)[f"f{seed}"]
    theirs = library[f"f{seed}"]
    kinds = [x.type for x in (*function.signature.results, *function.signature.arguments)]
    theirs.restype, *theirs.argtypes = map(_c_type, kinds)

    def reference(*arguments):
        return theirs(*(x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments))

    for arguments in calls:
        expected = outcome(reference, *arguments)
        for found in machine.outcomes(function, *arguments):
            assert_same(found, expected, types=False)


def _c_type(type):
    return (
        ctypes.c_void_p
        if isinstance(type, ArrayType)
        else np.ctypeslib.as_ctypes_type(dtype_of(type))
    )


def c_jumps(seed, machine):
    k = np.random.default_rng(seed).integers(-999, 999, 64, np.int32)
    _matches_clang(Jumps, seed, machine, [(n, k, sample(64)) for n in (0, 5, 20)])


def c_loops(seed, machine):
    source, writer = random.Random(f"c {seed}"), Loops(seed)

    def arguments(overlap):
        n, m = source.choices(EXTENTS[1:-2], k=2)
        dtype = "f4" if writer.real == "float" else "f8"
        x, y, a, b = (
            sample(size, dtype=dtype, seed=k) for k, size in enumerate((n, m, n * m, n * m))
        )
        if overlap:
            x, y, b = a[-n:], a[:m], source.choice([a, b])
        return n, m, x, y, a, b, np.random.default_rng(seed).integers(0, n, m, np.int32)

    _matches_clang(Loops, seed, machine, [arguments(False), arguments(writer.may_overlap)])


def wasm(seed, machine):
    text = wasm_modules.random_module(seed, statements=random.Random(seed).choice([1, 2, 2, 4]))
    print(text)
    pair = Pair(text, target=machine.name)
    pair.write(0, np.random.default_rng(seed).integers(0, 256, wasm_modules.PAGE, np.uint8))
    for arguments in wasm_modules.ARGUMENTS:
        pair.agree("main", *arguments)


def _runner(module, machine):
    run = compiled(module, machine.target)
    run.emulated = not machine.is_native
    machine.runs += 1
    return run


def ir_operations(seed, machine):
    options = {"statements": random.Random(seed).choice([4, 8, 8, 30])}
    run = _runner(programs.random_module(seed, **options), machine)

    def on_guarded(data, out, n):
        copy = guarded(out, machine.side)
        try:
            return run(guarded(data, machine.side), copy, n)
        finally:
            out[:] = copy

    programs.assert_agrees(on_guarded, seed, **options)


def ir_nests(seed, machine):
    writer = nests.NestWriter(seed)
    runs = _runner(writer.function, machine), nests.interpreter(writer.function)
    for case in range(3 * seed, 3 * seed + 3):
        found, expected = (nests.outcome(run, case, writer.noalias) for run in runs)
        assert found == expected, case


# Each check, with its share of the programs and the machines that run it.
KINDS = {
    "einsum": (einsum, 16, "all"),
    "varied-calls": (varied_calls, 1, "host"),
    "item-kernel": (item_kernel, 8, "all"),
    "row-kernel": (row_kernel, 2, "gpus"),
    "matrix-items": (matrix_items, 1, "gpus"),
    "loop-kernel": (loop_kernel, 2, "cpus"),
    "search-kernel": (search_kernel, 2, "cpus"),
    "relaxed-kernel": (relaxed_kernel, 2, "cpus"),
    "mixed-kernel": (mixed_kernel, 1, "cpus"),
    "number-kernel": (number_kernel, 4, "cpus"),
    "view-kernel": (view_kernel, 4, "host"),
    "list-kernel": (list_kernel, 1, "host"),
    "derivative": (derivative, 1, "host"),
    "mlir-generic": (partial(_mlir, random_generic), 6, "all"),
    "mlir-vector": (partial(_mlir, random_vector_code), 3, "cpus"),
    "llvm-loops": (c_loops, 4, "cpus"),
    "llvm-jumps": (c_jumps, 1, "cpus"),
    "wasm": (wasm, 3, "cpus"),
    "ir-operations": (ir_operations, 2, "cpus"),
    "ir-nests": (ir_nests, 1, "cpus"),
}
