"""Every named convolution and pooling, beside the `linalg.generic` that MLIR makes of it."""

import re

import numpy as np

from fmatic.frontends.mlir.dialects.linalg import HANDLERS
from fmatic.ir.interpret import interpret
from tests.harness.mlir import file_of, mlir_opt

IMAGE = {"n": 1, "c": 2, "g": 2, "d": 4, "h": 4, "w": 5}
FILTER = OUTPUT = IMAGE | {"f": 3, "m": 3, "d": 2, "h": 2, "w": 2}
NAMES = [name for name in HANDLERS if re.search(r"(conv_\dd|pooling)_n", name)]


def function(name):
    layouts = re.search(r"_(n[a-z]+)_([a-z]+)", name)
    image, filter = layouts[1], layouts[1].strip("nc") if "pooling" in name else layouts[2]
    output = image.replace("c", "f") if "f" in filter else image + "m" * ("m" in filter)
    sizes = zip((IMAGE, FILTER, OUTPUT), (image, filter, output), ("i8", "i8", "i32"), strict=True)
    x, k, y = (f"memref<{''.join(f'{n[c]}x' for c in axes)}{item}>" for n, axes, item in sizes)
    rank = sum(letter in image for letter in "dhw")
    steps = f"dense<{[2] * rank}> : tensor<{rank}xi64>"
    gaps = f"dense<{[1] * (rank - 1) + [2]}> : tensor<{rank}xi64>"
    zeros = (", %p, %q", ", i32, i32") if name.endswith("_q") else ("", "")
    return f"""func.func @{name}(%x: {x}, %k: {k}, %y: {y}, %p: i32, %q: i32) {{
      {name} {{strides = {steps}, dilations = {gaps}}}
        ins(%x, %k{zeros[0]} : {x}, {k}{zeros[1]}) outs(%y : {y})
      return
    }}
    """


def test_each_is_what_mlir_generalises_it_to():
    text = "".join(map(function, NAMES))
    files = file_of(text), file_of(mlir_opt(text, "--linalg-generalize-named-ops"))
    for name in NAMES:
        outputs = []
        for file in files:
            program, numbers = file.program(name), np.random.default_rng(0)
            types = [argument.type for argument in program.signature.arguments[:3]]
            arrays = [
                numbers.integers(-99, 99, t.shape).astype(t.element.numpy_name) for t in types
            ]
            interpret(program.module, name, *arrays, 3, -5)
            outputs.append(arrays[2])
        np.testing.assert_array_equal(*outputs, err_msg=name)
