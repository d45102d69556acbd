"""Sets the process up for fair timing, before any library has read its environment."""

import os

# Without bytecode, which every installed package has, a new process would time Python's compiler.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)
os.environ.update(
    FMATIC_CACHE_DIR="",
    FMATIC_NUM_THREADS="1",
    NUMBA_NUM_THREADS="1",
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
    JAX_PLATFORMS="cpu",
    JAX_ENABLE_X64="1",
    XLA_FLAGS="--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
)
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

from benchmarks.run import main  # noqa: E402

main()
