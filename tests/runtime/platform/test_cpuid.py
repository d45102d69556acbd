"""What is made of CPUID's answers, and of the caches that they describe."""

import os
import sys
from pathlib import Path

import pytest

from fmatic import targets
from fmatic.runtime.platform import host
from fmatic.runtime.platform.cpuid import decode_x86
from fmatic.targets.x86.cpus import SYSTEM_V_ABI, V3

KIB = 1024
DATA, INSTRUCTIONS, UNIFIED = 1, 2, 3
LARGE_CORE, SMALL_CORE = 0x40, 0x20


def cache(kind, level, kib, ways, sharers):
    sets = kib * KIB // (ways * 64)
    return [kind | level << 5 | sharers - 1 << 14, ways - 1 << 22 | 63, sets - 1, 0]


def raptor_lake(last_kib=36 * KIB, core=LARGE_CORE, is_virtual=False):
    vendor = [int.from_bytes(part, "little") for part in (b"Genu", b"ntel", b"ineI")]
    leaves = {
        (0, 0): [0x20, *vendor],
        (1, 0): [0xB0671, 0, 0x7FFAFBFF | is_virtual << 31, 0],
        (4, 0): cache(DATA, 1, 48, 12, 2),
        (4, 1): cache(INSTRUCTIONS, 1, 32, 8, 2),
        (4, 2): cache(UNIFIED, 2, 2048, 16, 8),
        (4, 3): cache(UNIFIED, 3, last_kib, 12, 128),
        (7, 0): [0, 0x128, 0, 1 << 15],
        (0x1A, 0): [core << 24, 0, 0, 0],
        (0x8000_0000, 0): [0x8000_0008, 0, 0, 0],
        (0x8000_0001, 0): [0, 0, 1 << 5, 0],
    }
    return decode_x86(lambda *key: leaves.get(key, [0] * 4), lambda: 7, SYSTEM_V_ABI)


@pytest.mark.parametrize(
    ("options", "threads", "kib"),
    [
        ({}, 16, [48, 2048, 36 * KIB]),
        ({}, 32, [48, 2048, 18 * KIB]),
        ({"last_kib": 300 * KIB, "is_virtual": True}, 2, [48, 2048, 24 * KIB]),
        ({"core": SMALL_CORE}, 16, [48, 1280, 24 * KIB]),
    ],
)
def test_the_host_target_has_the_caches_that_a_core_can_count_on(
    options, threads, kib, monkeypatch
):
    monkeypatch.setattr(os, "cpu_count", lambda: threads)
    monkeypatch.setattr(host, "processor", lambda: raptor_lake(**options))
    monkeypatch.delenv("FMATIC_TARGET", raising=False)
    assert host.processor().features >= V3
    target = host.host_target.__wrapped__()
    assert target.name == targets.lookup("alderlake").name
    assert [level.capacity // KIB for level in target.cpu.levels[:-1]] == kib


@pytest.mark.skipif(sys.platform != "linux", reason="asks Linux")
def test_the_private_caches_agree_with_linux():
    files = Path("/sys/devices/system/cpu").glob("cpu*/cache/index*/size")
    theirs = {int(file.read_text().strip("K\n")) * KIB for file in files}
    if not (theirs and host.processor().caches):
        pytest.skip("this CPU does not tell")
    assert set(host.processor().caches[:2]) <= theirs
