"""Cuts a sparse matrix into register blocks, and gathers those that one loop can run.

A block is a few rows with the same columns, so each element that it loads serves them all. A
matrix has a bounded number of groups, whatever its size.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fmatic.ir.known import Numbers

_TALLEST = 6  # rows, which leave registers for several vectors of each
_LONGEST_UNROLLED = 8  # columns, each of which keeps a pointer in a register
_LEAST_SHARE = 8  # a group has code of its own if it has this part of the entries


class Matrix(NamedTuple):
    """Compressed rows, each with its columns in ascending order."""

    starts: Numbers
    columns: Numbers
    values: Numbers


class Group(NamedTuple):
    """Blocks of one height. Block b has the terms from `starts[b]` up to the next block's."""

    rows: Numbers  # by block and place in it
    starts: Numbers
    columns: Numbers  # by term
    values: Numbers  # by term and place in the block

    @property
    def length(self) -> int | None:
        """The number of terms, if every block has the same."""
        lengths = np.diff(self.starts)
        return int(lengths[0]) if (lengths == lengths[0]).all() else None

    @property
    def is_unrolled(self) -> bool:
        length = self.length
        return length is not None and length <= _LONGEST_UNROLLED


def compressed(height: int, rows: Numbers, columns: Numbers, values: Numbers) -> Matrix:
    order = np.lexsort((columns, rows))
    return Matrix(_starts(np.bincount(rows, minlength=height)), columns[order], values[order])


def groups(matrix: Matrix) -> Iterator[Group]:
    """Every row is in exactly one block of one group."""
    lengths = np.diff(matrix.starts)
    if len(empty := np.flatnonzero(lengths == 0)):
        yield _group(matrix, empty[:, None])
    least = len(matrix.values) / _LEAST_SHARE
    by_height: dict[int, list[list[int]]] = defaultdict(list)
    for (height, length), blocks in _by_shape(matrix, np.flatnonzero(lengths)).items():
        if length <= _LONGEST_UNROLLED and height * length * len(blocks) >= least:
            yield _group(matrix, np.array(blocks))
        else:
            by_height[height] += blocks
    singles = by_height.pop(1, [])
    for blocks in by_height.values():
        if lengths[blocks].sum() >= least:
            yield _group(matrix, np.array(sorted(blocks)))
        else:
            singles += [[row] for block in blocks for row in block]
    if singles:
        yield _group(matrix, np.array(sorted(singles)))


def _by_shape(matrix: Matrix, rows: Numbers) -> dict[tuple[int, int], list[list[int]]]:
    """The blocks of those rows, by their height and length."""
    data, size = matrix.columns.tobytes(), matrix.columns.itemsize
    starts, ends = ((matrix.starts[rows + step] * size).tolist() for step in (0, 1))
    alike: dict[bytes, list[int]] = defaultdict(list)
    for row, start, end in zip(rows.tolist(), starts, ends, strict=True):
        alike[data[start:end]].append(row)
    shapes: dict[tuple[int, int], list[list[int]]] = defaultdict(list)
    for pattern, members in alike.items():
        count, pieces = len(members), -(-len(members) // _TALLEST)
        for piece in range(pieces):
            block = members[piece * count // pieces : (piece + 1) * count // pieces]
            shapes[len(block), len(pattern) // size].append(block)
    return shapes


def _group(matrix: Matrix, rows: Numbers) -> Group:
    firsts = matrix.starts[rows]
    lengths = matrix.starts[rows[:, 0] + 1] - firsts[:, 0]
    starts = _starts(lengths)
    entries = np.repeat(firsts - starts[:-1, None], lengths, axis=0)
    entries += np.arange(starts[-1])[:, None]
    return Group(rows, starts, matrix.columns[entries[:, 0]], matrix.values[entries])


def _starts(lengths: Numbers) -> Numbers:
    return np.concatenate([[0], np.cumsum(lengths)])
