"""The groups of rows, each with its targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from benchmarks import contractions, derivatives, latency, linalg, sizes
from benchmarks.c_programs import measure_c, measure_c_arrays
from benchmarks.contractions import matrix_vector, stack, sum_factorisation
from benchmarks.cost_model import MODEL_TARGETS, Tolerance, measure_model
from benchmarks.fma_forms import measure_fma_forms
from benchmarks.folding import measure_folding
from benchmarks.half import HALF_ROWS, HALF_TARGETS, measure_half
from benchmarks.libraries import workloads
from benchmarks.libraries.group import PORTING_TARGETS, measure_libraries
from benchmarks.loops import AT_THE_BOUND, LOOPS
from benchmarks.measure import measure_compiling, measure_running
from benchmarks.modelled import INNER_PEAK, model_beside_clang, model_inner_loop
from benchmarks.models import measure_models
from benchmarks.monte_carlo import measure_monte_carlo
from benchmarks.operators import OPERATORS
from benchmarks.plain import algorithms, cliffs, functions, scans, signals, untuned
from benchmarks.plain.measure import measure_plain_loop, rows_of
from benchmarks.problem import IN_CACHE, IN_MEMORY, Row
from benchmarks.products import measure_batch_last, measure_layouts, measure_products
from benchmarks.random_einsums import measure_random_einsums
from benchmarks.results import (
    ANY_PEER,
    AWAY_FROM_BOUND,
    BOUND,
    NATIVE,
    PEAK,
    PYTHON,
    XSMM,
    Target,
    of_row,
)
from benchmarks.threads import measure_threads
from benchmarks.users import measure_users
from benchmarks.wasm import measure_wasm
from benchmarks.whole_programs import measure_programs

QUICK_ROWS = 8
REALS = ("f64", "f32")

STACKS = [stack(element, n) for element in REALS for n in range(3, 24)]
TENSOR = [
    *(stack(element, n) for element in REALS for n in range(2, 14)),
    *(stack("f64", *sizes) for sizes in [(2, 7, 3), (4, 9, 6), (10, 3, 5), (13, 6, 11)]),
    *(stack("f32", *sizes) for sizes in [(3, 8, 4), (12, 5, 7)]),
    *(matrix_vector("f64", n) for n in (3, 6, 9)),
    *(matrix_vector("f32", n) for n in (4, 12)),
    contractions.covariance(),
    *(sum_factorisation("f64", points) for points in range(2, 10)),
    stack("c128", 3),
    stack("c64", 3),
    contractions.tensor_product("f32"),
    contractions.weighted_gram("f64"),
    contractions.network(),
]
MEDIUM = [
    *(stack("f64", n) for n in range(14, 32)),
    *(stack("f32", n) for n in range(14, 32, 3)),
    *(stack("f64", *sizes) for sizes in [(5, 13, 22), (22, 9, 32), (24, 26, 5), (32, 22, 13)]),
    *(stack("f64", *sizes) for sizes in [(9, 32, 24), (26, 5, 26)]),
]
# The model was fitted to other draws. Once anything is tuned to this one, change its seed.
DRAWN = contractions.drawn_rows(seed=14, count=40)
NEAR_PEAK = [stack(e, *sizes) for e in REALS for sizes in [(32,), (56,), (64,), (78,), (56, 9, 56)]]
MEMORY = [replace(row, name=f"{row.name}@memory", footprint=IN_MEMORY) for row in TENSOR + MEDIUM]
ROWS = {
    row.name: row for row in STACKS + TENSOR + MEDIUM + NEAR_PEAK + LOOPS + AT_THE_BOUND + MEMORY
}
CACHED = [row for row in ROWS.values() if row.footprint != IN_MEMORY]
ROWS |= {row.name: row for row in OPERATORS}


@dataclass(frozen=True)
class Group:
    summary: str
    measure: Callable  # from the settings to results
    targets: Sequence[Target | Tolerance]


def _sampled(rows: Sequence[Row], settings):
    return rows[:: max(1, len(rows) // QUICK_ROWS)] if settings.quick else rows


def _beside(words):
    return replace(ANY_PEER, words=words)


def running(rows, measure=measure_running):
    return lambda settings: (measure(row, settings) for row in _sampled(rows, settings))


def compiling(rows):
    def measure(settings):
        latency.warm_up_compilers(settings)
        return (measure_compiling(row, settings) for row in _sampled(rows, settings))

    return measure


GROUPS = {
    # First, while nothing that the compiler remembers can help it.
    "compile": Group(
        "the first call of every row that runs in cache",
        compiling(CACHED),
        [Target(PYTHON, 4, 1)],
    ),
    "stacks": Group("stacks of n×n products, n = 3 to 23", running(STACKS), [Target(PYTHON, 2.5)]),
    "tensor": Group(
        "small products and chains of them",
        running(TENSOR),
        [Target(PYTHON, 5), Target(AWAY_FROM_BOUND, least=2), Target(NATIVE, 1.6, 0.95)],
    ),
    "medium": Group(
        "stacks of products with extents up to 32",
        running(MEDIUM),
        [Target(BOUND, 0.88), Target(PYTHON, least=0.95), Target(NATIVE, least=0.95)],
    ),
    "drawn": Group(
        "small products of random forms and extents, to which nothing was tuned",
        running(DRAWN),
        [Target(PYTHON, 5, 0.95), Target(NATIVE, 1.6, 0.95)],
    ),
    "peak": Group(
        "products that are bound by arithmetic",
        running(NEAR_PEAK),
        [Target(PEAK, least=0.9), Target(XSMM, 1)],
    ),
    "products": Group(
        "products in a kernel or in MLIR, n = 200 to 2,048, beside NumPy's BLAS",
        measure_products,
        [Target(PYTHON, 1, 0.9)],
    ),
    "batch-last": Group(
        "8×8 products whose batch is the last axis, with one result and with two, beside NumPy",
        measure_batch_last,
        [Target(PYTHON, least=2)],
    ),
    "layouts": Group(
        "stacks in Fortran order, in cache and at 200 MB",
        measure_layouts,
        [Target(_beside("the same stack in C order"), least=0.5)],
    ),
    "loops": Group(
        "stencils, a filter, elementwise chains and, with FMATIC_OUTSIDE_DATA, sparse operators",
        running(LOOPS + OPERATORS),
        [Target(PYTHON, 1.7, 1)],
    ),
    "users": Group(
        "users' loops from many fields, beside Numba", measure_users, [Target(PYTHON, 3, 1)]
    ),
    "plain": Group(
        "branchy, integer and irregular loops without flags, beside Numba",
        running(rows_of(cliffs, scans, signals, functions, algorithms), measure_plain_loop),
        [Target(PYTHON, least=0.9)],
    ),
    "plain-untuned": Group(
        "more such loops, to which nothing was tuned",
        running(rows_of(untuned), measure_plain_loop),
        [Target(PYTHON, least=0.9)],
    ),
    "random": Group(
        "Monte Carlo paths with fm.random, beside the faster of Numba's generators",
        measure_monte_carlo,
        [Target(PYTHON, 3, 1)],
    ),
    # Before umap-learn imports that library.
    "held-out": Group(
        "the Numba functions of PyNNDescent, to which nothing was tuned",
        partial(measure_libraries, workloads.HELD_OUT),
        PORTING_TARGETS,
    ),
    "libraries": Group(
        "the Numba functions of librosa, umap-learn, QuantEcon, STUMPY and numbagg",
        partial(measure_libraries, workloads.WORKLOADS),
        PORTING_TARGETS,
    ),
    "linalg": Group(
        "fm.linalg on stacks, n = 2 to 100",
        partial(linalg.measure_linalg, (*linalg.SMALL, *linalg.LARGE), IN_CACHE),
        linalg.LINALG_TARGETS,
    ),
    "linalg-memory": Group(
        "fm.linalg on stacks of 200 MB, n = 2 to 16",
        partial(linalg.measure_linalg, linalg.SMALL, IN_MEMORY),
        linalg.LINALG_TARGETS,
    ),
    "derivatives": Group(
        "gradients, Jacobians and Hessians from several fields, beside JAX",
        derivatives.measure_derivatives,
        derivatives.TARGETS,
    ),
    "linalg-first": Group(
        "the first call of fm.linalg", linalg.measure_first_calls, [linalg.FIRST_CALL_TARGET]
    ),
    "threads": Group(
        "two threads beside one", measure_threads, [Target(_beside("one thread"), least=1.8)]
    ),
    "bound": Group(
        "loops that peers already run well", running(AT_THE_BOUND), [Target(ANY_PEER, least=0.95)]
    ),
    "memory": Group(
        "the tensor and medium rows at 200 MB", running(MEMORY), [Target(PYTHON, 2, 1)]
    ),
    "half": Group(
        "stacks and matrix-vector products of 16-bit floats",
        running(HALF_ROWS, measure_half),
        HALF_TARGETS,
    ),
    "c": Group(
        "C kernels from clang's -O1 IR, beside clang and gcc at -O3 under the same flags",
        measure_c,
        [Target(NATIVE, 1.5, 0.9)],
    ),
    "c-arrays": Group(
        "the same for kernels on fixed-size, variable-length and `restrict` arrays",
        measure_c_arrays,
        [Target(NATIVE, 1.5, 0.9)],
    ),
    "any": Group(
        "random einsums, whose operands are in C or Fortran order, Permuted or Strided",
        measure_random_einsums,
        [Target(PYTHON, least=0.9)],
    ),
    "call": Group(
        "one 4×4 product",
        latency.measure_calls,
        [
            Target(of_row("einsum", "numpy.einsum"), least=10),
            Target(of_row("matmul", "numpy.matmul"), least=8),
            Target(of_row("tensors", "torch.matmul"), least=0.5),
            Target(of_row("Compiled", "Numba"), least=5),
            Target(of_row("kernel", "Numba"), least=3),
        ],
    ),
    "arguments": Group(
        "calls with a `np.memmap`, a list, an `out` that is an input, or `axis=`",
        sizes.measure_arguments,
        sizes.ARGUMENT_TARGETS,
    ),
    "sizes": Group(
        "sweeps of sizes, compiling included, beside Numba",
        sizes.measure_sweeps,
        sizes.SWEEP_TARGETS,
    ),
    "first": Group(
        "the first result in a new process",
        latency.measure_first_result,
        [Target(_beside("the speed of `import numpy` alone"), least=0.5)],
    ),
    "model": Group(
        "the cost model: predicted cycles, and the chosen plan beside its ten nearest rivals",
        running(CACHED, measure_model),
        MODEL_TARGETS,
    ),
    "model-drawn": Group(
        "the same, on the drawn rows", running(DRAWN, measure_model), MODEL_TARGETS
    ),
    "tuned": Group(
        "the plan that tuning keeps, beside the same rivals",
        running(CACHED, partial(measure_model, tune=True)),
        [Tolerance("regret", 0.05)],
    ),
    "models": Group(
        "small models as torch-mlir exports them, beside MLIR's own lowering at -O3",
        measure_models,
        [Target(ANY_PEER, least=1.5)],
    ),
    "fma-forms": Group(
        "multiply-adds in every sign form, modelled by llvm-mca, beside llc",
        measure_fma_forms,
        [Target(ANY_PEER, least=1)],
    ),
    "programs": Group(
        "a whole C program with globals, through `fmatic cc`, beside clang -O3",
        measure_programs,
        [Target(ANY_PEER, 1)],
    ),
    "wasm": Group(
        "SIMD kernels that clang has compiled to WebAssembly", measure_wasm, [Target(ANY_PEER, 1)]
    ),
    "arm": Group(
        "the tensor rows on Neoverse N1, modelled by llvm-mca, both sides under fast-math",
        lambda settings: (
            model_beside_clang(r, settings.record) for r in _sampled(TENSOR, settings)
        ),
        [Target(NATIVE, least=1)],
    ),
    "arm-peak": Group(
        "the near-peak rows on Neoverse N1, modelled by llvm-mca",
        lambda settings: map(model_inner_loop, NEAR_PEAK[:: 5 if settings.quick else 1]),
        [Target(INNER_PEAK, least=0.9)],
    ),
    "folding": Group(
        "register tiles of vectors × broadcasts, with loads folded as the model says",
        measure_folding,
        [Target(_beside("the better of always and never folding"), least=0.97)],
    ),
}
