"""Damages valid input, which must then compile or get a clear error. Nothing damaged is run,
since a changed loop need not end and a changed subscript may leave its array."""

import random
import re
import tempfile
import traceback
import warnings
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

import fmatic as fm
from benchmarks.c_programs import build_ir
from fmatic.api.compiled import Compiled
from fmatic.frontends.einsum.program import einsum_program
from fmatic.ir.errors import InternalError
from fmatic.ir.parser import read_program
from fmatic.ir.printer import to_text
from fmatic.runtime.arrays import type_of
from tests.harness import programs, wasm_modules
from tests.harness.einsums import random_einsum
from tests.harness.needs import require_tool
from tests.harness.random_c import Jumps, Loops
from tests.harness.random_item_kernels import random_item_kernel
from tests.harness.random_kernels import from_text
from tests.harness.random_mlir import random_generic, random_vector_code
from tests.harness.wasm import wasmtime

_WORD = re.compile(r"[%@$^#!]?[A-Za-z_][\w.]*|%\d+|\d+|\s+|.", re.DOTALL)
_NUMBERS = (
    0,
    1,
    -1,
    2,
    3,
    7,
    64,
    65,
    257,
    2**31 - 1,
    2**31,
    2**32,
    2**63 - 1,
    2**63,
    2**64,
    10**30,
)
_ODD = ("", "é", '"', "?", "...", "(", ")", "->", ",", "\n", "²", "1e999", "0x", "-", "\0")
_SAMPLES = Path(__file__).parents[1] / "frontends/mlir/samples"


class Refused(Exception):
    """The input got a clear error."""


def damaged_bytes(data, source):
    data = bytearray(data)
    for _ in range(source.choice([1, 1, 1, 2, 8])):
        at, byte = source.randrange(len(data)), source.randrange(256)
        nearby = [data[at] ^ 1 << source.randrange(8)]
        data[at : at + 1] = source.choice([[byte], nearby, nearby, [], [data[at], byte]])
    return bytes(data[: source.randrange(len(data))] if source.random() < 0.05 else data)


def damaged_text(text, source):
    """Mostly with a word changed for one of its own kind, which gets past the parser."""
    words = _WORD.findall(text)
    for _ in range(source.choice([1, 1, 1, 2, 3])):
        solid = [n for n, word in enumerate(words) if word.strip()] or [0]
        at = source.choice(
            [n for n in solid if words[n][-1:].isalnum() or source.random() < 0.2] or solid
        )
        word, chance = words[at], source.random()
        if chance < 0.15:
            words[at] = source.choice([*_ODD, word * 2, source.choice(words)])
        elif chance < 0.25 and "\n" in text:
            lines = "".join(words).split("\n")
            lines[source.randrange(len(lines))] = source.choice(["", source.choice(lines)])
            words = _WORD.findall("\n".join(lines)) or [""]
        elif re.search(r"\d", word) and word[0] != "%" and chance < 0.7:
            digits = source.choice([*re.finditer(r"\d+", word)])
            words[at] = f"{word[: digits.start()]}{source.choice(_NUMBERS)}{word[digits.end() :]}"
        else:
            words[at] = source.choice([x for x in words if _kind(x) == _kind(word)])
    return "".join(words)


def _kind(word):
    return re.sub(r"[A-Za-z]", "a", re.sub(r"\d", "0", word[:1])), "." in word


@contextmanager
def _refusing(*kinds, names=None):
    """An error is clear if fmatic raised it on purpose, and it names the file if there is one."""
    try:
        yield
    except (fm.CompileError, *kinds) as error:
        assert not isinstance(error, InternalError), error
        last = traceback.extract_tb(error.__traceback__)[-1]
        assert last.line.startswith("raise") and last.filename.startswith(fm.__path__[0])
        assert not names or names in str(error), "the error does not say where"
        assert len(str(error)) < 4000, "the error is too long to read"
        raise Refused from error


@contextmanager
def _file(suffix, data):
    print(data)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"damaged{suffix}")
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        yield path


def _load(suffix, data, machine):
    with (
        _file(suffix, data) as path,
        _refusing(fm.Trap, names=suffix if suffix != ".wasm" else None),
    ):
        machine.runs += len(dict(fm.load(path, target=machine.name)))


def ir_text(seed, machine):
    if seed % 2:
        text = to_text(programs.random_module(seed, statements=4))
    else:
        case = random_einsum(seed)
        text = to_text(einsum_program(case.text, *map(type_of, case.operands)))
    with _file(".fm", damaged_text(text, random.Random(seed))) as path, _refusing():
        machine.runs += bool(Compiled(read_program(path), machine.target))


def subscripts(seed, machine):
    """NumPy says which are valid, and what they mean."""
    source, case = random.Random(seed), random_einsum(seed, most_work=200)
    letters = list(case.text)  # of which none may become a zero byte, where NumPy stops reading
    at = source.randrange(len(letters) + 1)
    letters[at : at + source.randrange(2)] = source.choice(
        [*_ODD[:-1], " ", ".", ">", "1", *case.text * 3]
    )
    case = case._replace(text="".join(letters))
    print(case)
    try:
        np.einsum(case.text, *case.operands)
    except ValueError as error:
        for call in (machine.einsum(case.text), partial(fm.compile, case.text)):
            try:
                call(*case.operands)
            except ValueError:
                continue
            raise AssertionError("NumPy refuses these subscripts") from error
        raise Refused from error
    for result, _ in machine.outcomes(fm.compile(case.text, *case.operands), *case.operands):
        np.testing.assert_array_equal(result, case.exact())


def types(seed, machine):
    source = random.Random(seed)
    texts = [source.choice(["f32[n,4,4]", "c128[3, m, m]", "bf16[n,n,17]"])] * 2
    texts[source.randrange(2)] = damaged_text(texts[0], source)
    print(texts)
    with _refusing(ValueError):
        machine.runs += bool(fm.compile("nij,njk->nik", *texts))


def kernels(seed, machine):
    """Either the signature or the source is damaged."""
    source, case = random.Random(seed), random_item_kernel(seed)
    signature, text = case.signature, case.text
    if seed % 2:
        signature = damaged_text(signature, source)
    else:
        head, body = text.split("\n", 1)
        text = f"{head}\n{damaged_text(body, source)}"
    print(signature, text, sep="\n")
    try:
        with warnings.catch_warnings(action="ignore"):
            function = from_text(text)
    except (SyntaxError, NameError, ValueError) as error:
        raise Refused from error
    with _refusing(ValueError, TypeError):
        machine.runs += bool(fm.compile(fm.kernel(function, signature=signature), *case.arguments))


def wasm(seed, machine, text=False):
    source, module = random.Random(seed), wasm_modules.random_module(seed, statements=1)
    if text:
        _load(".wat", damaged_text(module, source), machine)
    else:
        _load(".wasm", damaged_bytes(wasmtime.wat2wasm(module), source), machine)


@cache
def _mlir_samples():
    """Each function of the samples, after its file's definitions."""
    found = []
    for path in sorted(_SAMPLES.glob("*.mlir")):
        head, *functions = re.split(r"\n(?=func\.func @)", "\n" + path.read_text())
        found += [(head + "\n", function) for function in functions]
    return found


def mlir(seed, machine):
    source = random.Random(seed)
    head, text = source.choice(_mlir_samples())
    if source.random() < 0.3:
        head, text = "", source.choice([random_generic, random_vector_code])(seed).text
    _load(".mlir", head + damaged_text(text, source), machine)


@cache
def _llvm_text(number):
    with _file(".c", (Loops if number % 4 else Jumps)(number).function("f")) as path:
        flags = ["-w", "-fno-math-errno", f"-O{number % 3}"]
        return build_ir(require_tool("clang"), path, path.with_suffix(".ll"), flags).read_text()


def llvm(seed, machine):
    head, body, tail = re.split(r"(?s)\n(define .*?\n\})", _llvm_text(seed // 16), maxsplit=1)
    _load(".ll", f"{head}\n{damaged_text(body, random.Random(seed))}{tail}", machine)


# As in `programs.py`.
KINDS = {
    "ir-text": (ir_text, 12, "cpus"),
    "subscripts": (subscripts, 4, "cpus"),
    "types": (types, 2, "cpus"),
    "kernels": (kernels, 6, "cpus"),
    "wasm-binary": (wasm, 8, "cpus"),
    "wasm-text": (partial(wasm, text=True), 2, "cpus"),
    "mlir-text": (mlir, 15, "cpus"),
    "llvm-text": (llvm, 1, "cpus"),
}
