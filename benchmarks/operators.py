"""Constant sparse operators, from the Matrix Market files in FMATIC_OUTSIDE_DATA/operators."""

import os
from functools import partial
from pathlib import Path

import numpy as np

import fmatic as fm
from benchmarks.problem import Call, Problem, Row, random_array

COLUMNS = 256
MOST_WRITTEN_OUT = 400  # entries, which Numba already takes several seconds to compile

# By side: the place of element `n` of row `i`, and the loops over compressed rows.
_PLACES = {"left": "[{i}, n]", "right": "[n, {i}]"}
_ROWS_OUTSIDE = """
def kernel(x, out):
    for i in range({height}):
        for n in range({count}):
            out{row} = 0
        for entry in range(STARTS[i], STARTS[i + 1]):
            j, value = COLUMNS[entry], VALUES[entry]
            for n in range({count}):
                out{row} += value * x{column}
"""
_ROWS_INSIDE = """
def kernel(x, out):
    for n in range({count}):
        for i in range({height}):
            total = np.{dtype}(0)
            for entry in range(STARTS[i], STARTS[i + 1]):
                j = COLUMNS[entry]
                total += VALUES[entry] * x{column}
            out{row} = total
"""


def _numba_sources(matrix, side):
    """`matrix` has a row for each output."""
    place, dtype = _PLACES[side], matrix.dtype.name
    tables = (
        f"STARTS = np.array({matrix.indptr.tolist()}, np.uint32)\n"
        f"COLUMNS = np.array({matrix.indices.tolist()}, np.uint32)\n"
        f"VALUES = np.array({matrix.data.tolist()}, np.{dtype})\n"
    )
    loops = (_ROWS_OUTSIDE if side == "left" else _ROWS_INSIDE).format(
        height=matrix.shape[0],
        count=COLUMNS,
        dtype=dtype,
        row=place.format(i="i"),
        column=place.format(i="j"),
    )
    if matrix.nnz > MOST_WRITTEN_OUT:
        return [tables + loops]
    lines = ["def kernel(x, out):", f"    for n in range({COLUMNS}):"]
    for i in range(matrix.shape[0]):
        entries = range(matrix.indptr[i], matrix.indptr[i + 1])
        terms = [
            f"np.{dtype}({float(matrix.data[e])!r}) * x{place.format(i=matrix.indices[e])}"
            for e in entries
        ]
        lines.append(f"        out{place.format(i=i)} = {' + '.join(terms) or 0}")
    return [tables + loops, "\n".join(lines)]


def _problem(path, element, side, footprint):
    from scipy.io import mmread

    def ordered(matrix, x):
        return (matrix, x) if side == "left" else (x, matrix)

    matrix = mmread(path).tocsr()
    rows, columns = matrix.shape
    shapes = {
        "left": [(columns, COLUMNS), (rows, COLUMNS)],
        "right": [(COLUMNS, rows), (COLUMNS, columns)],
    }
    x, out = (random_array(element, *shape) for shape in shapes[side])
    matrix = matrix.astype(x.dtype)
    dense = matrix.toarray()
    return Problem(
        [x],
        out,
        2 * matrix.nnz * COLUMNS,
        fmatic=lambda: Call(fm.matmul, ordered(fm.constant(matrix), x), {"out": out}),
        formula=lambda xp, x: xp.matmul(*ordered(dense, x)),
        numpy=[Call(np.matmul, ordered(dense, x), {"out": out})],
        scipy=[Call(lambda a, b: a @ b, ordered(m, x)) for m in (matrix, matrix.tocsc())],
        numba=_numba_sources(matrix if side == "left" else matrix.T.tocsr(), side),
    )


def _paths():
    root = os.environ.get("FMATIC_OUTSIDE_DATA")
    return sorted(Path(root, "operators").glob("*.mtx")) if root else []


OPERATORS = [
    Row(f"{element}-{path.stem}-{side}", partial(_problem, path, element, side))
    for path in _paths()
    for element in ("f64", "f32")
    for side in _PLACES
]
