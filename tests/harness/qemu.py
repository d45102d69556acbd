"""Calls AArch64 code under QEMU, which is slow to start but has the instructions for bf16."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.harness.needs import require_tool

# Calls the function, writes all the arrays to the standard output, and exits.
PROGRAM = """
.text
.globl _start
_start:
{arguments}
bl {name}
mov x0, 1; ldr x1, =first; ldr x2, =last - first; mov x8, 64; svc 0
mov x0, 0; mov x8, 93; svc 0
.data
first:
{arrays}
last:
"""


def call_under_qemu(run, *arguments):
    """For a `Runnable` with no result, of up to eight integers and contiguous arrays."""
    arrays = {n: x for n, x in enumerate(arguments) if isinstance(x, np.ndarray)}
    text = PROGRAM.format(
        name=run.name,
        arguments="\n".join(
            f"ldr x{n}, ={f'array{n}' if n in arrays else x}" for n, x in enumerate(arguments)
        ),
        arrays="\n".join(f'array{n}: .incbin "{n}"' for n in arrays),
    )
    with tempfile.TemporaryDirectory() as folder:
        for n, array in arrays.items():
            Path(folder, str(n)).write_bytes(array.tobytes())
        Path(folder, "start.s").write_text(text, encoding="utf-8")
        Path(folder, "code.s").write_text(run.code.assembly(), encoding="utf-8")
        options = "--target=aarch64-linux-gnu", "-nostdlib", "-static", "-fuse-ld=lld"
        build = require_tool("clang"), *options, "start.s", "code.s"
        subprocess.run(build, cwd=folder, check=True)
        data = subprocess.check_output([require_tool("qemu-aarch64"), "a.out"], cwd=folder)
    for array in arrays.values():
        array[...] = np.frombuffer(data, array.dtype, array.size).reshape(array.shape)
        data = data[array.nbytes :]
