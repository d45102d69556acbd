"""The format of a route: the words that tell the call entry how to serve one kind of call.

A route is the call's argument counts and then rows, each its kind followed by its fields. The
entry runs them in order over a frame of slots. A row that tests something and fails is a miss,
and the entry tries another route, so every test comes before the first row with an effect.

A place is two words, a slot and a distance: the word that far from the address in the slot. The
slots below make every argument, slot and constant a place. A range is two words, its least value
and its width.
"""

from __future__ import annotations

from enum import IntEnum

FRAME_SLOTS = 256

# The entry's own slots lie below the frame that a thunk sees.
ZERO, FRAME, ARGUMENTS, COUNT, KEYWORDS = range(-5, 0)
MOST_OWNED = 32  # objects that one call may make

# What an `ARRAY` row leaves, in slots from the one that it names.
LOW, HIGH, SHAPE, STRIDES = range(4)

FIXED_AXES = 6  # a `FIXED` row has room for so many, so that finding the next waits for no load
INVOKE_OPERANDS = 5
OWNED = -2  # as the expected result of `INVOKE`

# A table is these words and then the address of each route.
LATEST, HINTS, HINT_MASK, ROUTE_COUNT, ROUTES = range(5)


class Row(IntEnum):
    # place, type, data slot, dtype, flag mask, flags, ndim, first of four slots, item size, and for
    # each axis a range of extents and, unless the flags say C order, of strides: tests an array
    ARRAY = 0
    # place, slot, range: copies a word and tests it
    WORD = 1
    # function, slot, expected result, places: calls a C function. With `OWNED` the result is a
    # new reference, or null for an exception.
    INVOKE = 2
    # two arrays' first slots, 0 or 1: tests whether they overlap
    OVERLAP = 3
    # thunk, place of the answer, place that is above zero for long work, 0 or 1, a count of bytes:
    # runs the code and ends the call, unless a check fails or the answer is still null. With 1, a
    # call that fails is made again in Python, so its code must write to no argument. The next rows,
    # of that many bytes, run only after a failure.
    RUN = 4
    # place of the answer: ends the call
    END = 5
    # operator, two places, slot, range: computes a size and tests it
    SIZE = 6
    # place, object: tests for an equal object of the same type
    EQUAL = 7
    # place, type, data slot, dtype, flag mask, flags, ndim, extents: tests an array of one shape in
    # C order. A tiny call has only those, and half of its time would go to `ARRAY` and `OVERLAP`.
    FIXED = 8
    # two data slots, range: tests the distance from the second array to the first
    GAP = 9
    # address of a `Heat`'s words, place of a key, place of a gain: misses if those sizes are hot
    HEAT = 10


def counts(positional: int, keywords: int) -> int:
    """A route's first word."""
    return positional + (keywords << 32)
