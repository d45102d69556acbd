"""Finds leaks, by what glibc says it has handed out."""

import contextlib
import ctypes
import gc

import pytest


class _Info(ctypes.Structure):
    _fields_ = [(f"field{n}", ctypes.c_size_t) for n in range(10)]


def _in_use():
    query = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if query is None:
        pytest.skip("this C library does not tell how much of its heap is in use")
    query.restype = _Info
    gc.collect()
    info = query()
    return info.field4 + info.field7  # in mapped blocks, and in the arenas


def assert_no_leak(call, raises=None, rounds=200):
    """Each call should hold over 10 kB at some time, or else a leak would be lost in the noise."""

    def repeat(count):
        for _ in range(count):
            with pytest.raises(raises) if raises else contextlib.nullcontext():
                call()

    repeat(4)
    before = _in_use()
    repeat(rounds)
    assert _in_use() - before < 1000 * rounds
