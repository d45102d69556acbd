"""The program in `global_kernels.c`, built by `fmatic cc` and by clang with the same flags."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.peers import find_clang
from benchmarks.results import Result
from fmatic.cli.main import main

SOURCE = Path(__file__).with_name("global_kernels.c")


def measure_programs(settings):
    clang = find_clang()
    if clang is None:
        print("  needs clang, so left out")
        return
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = (str(Path(folder, name)) for name in ("ours", "theirs"))
        words = ["-O3", "-march=native", str(SOURCE), "-o"]
        subprocess.run([clang, *words, theirs], check=True)
        if main(["cc", *words, ours]):
            raise SystemExit(f"{SOURCE.name} does not compile")
        reports = [subprocess.check_output(x, text=True).splitlines() for x in (ours, theirs)]
    for lines in zip(*reports, strict=True):
        (name, seconds, checksum), (_, peer, expected) = map(str.split, lines)
        if checksum != expected:
            raise SystemExit(f"{name} gave a wrong result")
        yield Result(name, float(seconds), {"clang": float(peer)})
