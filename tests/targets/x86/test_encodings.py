"""Every row of the table, at every size and in every scheme, against two assemblers."""

import random
import re
import subprocess

import pytest

from fmatic.machine.instructions import BANK_SIZE, INTEGER, MASK, VECTOR, Address, Inst, Reg
from fmatic.targets.x86.assembler.encode import encode
from fmatic.targets.x86.assembler.encodings import EVEX, VECTOR_BYTES, encodings
from fmatic.targets.x86.assembler.operands import recipes
from fmatic.targets.x86.assembler.spelling import spelt
from fmatic.targets.x86.assembler.table import ROWS
from fmatic.targets.x86.forms import RSP
from fmatic.targets.x86.templates import X86Form
from tests.harness.needs import require_tool

SAMPLES = 6
STRIDE = 16  # bytes, which no instruction reaches
OFFSETS = [0, 0, 1, -8, 64, 127, 128, -128, -129, 127 * 4, 128 * 16, -128 * 64, 8192, -(1 << 31)]
# Each needs all its bits, so that an assembler takes no shorter row.
IMMEDIATES = {"i8": [2, 7, 27, 127], "i16": [300, -300], "i32": [1 << 30, 70000], "i64": [-3 << 40]}
UNMASKED = re.compile(
    r"vmov(d|q|hps|ntps)$|vpextr|vextractps|vinsertps|vucomi|vcvt.*si|vpsrldq|vpmovm2"
)


def sample(encoding, rng):
    """An instruction with distinct registers, and perhaps memory, a broadcast and a mask."""
    evex = encoding.scheme == EVEX
    free = {
        INTEGER: rng.sample([n for n in range(16) if n != RSP], 6),
        VECTOR: rng.sample(range(32 if evex else 16), 6),
        MASK: rng.sample(range(1, 8), 6),
    }
    words, places, memory, immediate = [], [], None, 0

    def take(letter):
        bank = VECTOR if letter in VECTOR_BYTES else MASK if letter == "k" else INTEGER
        places.append(bank * BANK_SIZE + free[bank].pop())
        return len(places) - 1

    for field in encoding.fields:
        if field.index or not field.register or (field.is_memory and rng.random() < 0.6):
            words.append(field.register if field.index else f"m{field.memory * 8}")
            memory = field
        elif field.register in IMMEDIATES:
            words.append(field.register)
            immediate = rng.choice(IMMEDIATES[field.register])
        else:
            words.append(f"{field.register}{take(field.register)}")
    is_indexed = memory is not None and memory.index
    if evex and not UNMASKED.match(encoding.mnemonic) and (is_indexed or rng.random() < 0.5):
        may_zero = words[0][0] in VECTOR_BYTES and not is_indexed
        words.append(f"{{{take('k')}{'z' * (may_zero and rng.random() < 0.5)}}}")
    locked = "lock " * (encoding.mnemonic == "xadd")
    inst = Inst(X86Form(f"{locked}{encoding.mnemonic} {' '.join(words)}", (), evex=evex))
    if memory:
        take("q")
        places[-1] = RSP if rng.random() < 0.1 else places[-1]
        index = Reg(INTEGER, 8) if is_indexed or rng.random() < 0.5 else None
        if index:
            take(memory.index or "q")
        scale = rng.choice([1, 2, 4, 8]) if index else 1
        inst.address = Address(Reg(INTEGER, 8), rng.choice(OFFSETS), index, scale)
        inst.spread = bool(memory.broadcast) and rng.random() < 0.5
    inst.places, inst.immediate = places, immediate
    return inst


@pytest.fixture(scope="module")
def cases():
    """The text and the bytes of some samples of each encoding."""
    rng, found = random.Random(0), []
    for encoding in [encoding for mnemonic in ROWS for encoding in encodings(mnemonic)]:
        samples = [sample(encoding, rng) for _ in range(SAMPLES)]
        # Templates take the first row that fits, and VEX where it will do.
        while not any(recipes(inst)[0].encoding is encoding for inst in samples):
            assert len(samples) < 100, f"no template reaches a row of {encoding.mnemonic}"
            samples.append(sample(encoding, rng))
        for inst in samples:
            code = bytearray()
            encode(inst, code)
            found.append((*spelt(inst, str), bytes(code)))
    return found


def assembled(command, lines, folder):
    text = "".join(f"{line}\n.balign {STRIDE}, 0xcc\n" for line in lines)
    target, raw = folder / "code.o", folder / "code.bin"
    done = subprocess.run(
        [require_tool(command[0]), *command[1:], "-o", target],
        input=".intel_syntax noprefix\n" + text,
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    subprocess.run([require_tool("llvm-objcopy"), "-Obinary", "-j.text", target, raw], check=True)
    data = raw.read_bytes()
    return [data[at : at + STRIDE] for at in range(0, len(data), STRIDE)]


def disassembled(codes):
    text = "\n".join(" ".join(map(hex, code)) for code in codes)
    tool = [require_tool("llvm-mc"), "-triple=x86_64", "--disassemble", "--output-asm-variant=1"]
    done = subprocess.run(tool, input=text, capture_output=True, text=True)
    assert done.stderr == ""
    return [line for line in done.stdout.splitlines() if line.strip() != "int3"]


GNU, LLVM = ["x86_64-linux-gnu-as"], ["llvm-mc", "-triple=x86_64", "-filetype=obj"]


def test_every_row_agrees_with_independent_assemblers(cases, tmp_path):
    """An assembler may swap operands or use a special opcode, where that means the same."""
    lines = [text for text, _ in cases]
    theirs = zip(*[assembled(command, lines, tmp_path) for command in (GNU, LLVM)], strict=True)
    unlike = [
        (text, ours, both[0])
        for (text, ours), both in zip(cases, theirs, strict=True)
        if ours.ljust(STRIDE, b"\xcc") not in both
    ]
    assert [text for text, *_ in unlike if text.startswith("v") and "vmov" not in text] == []
    assert disassembled(row[1] for row in unlike) == disassembled(row[2] for row in unlike)
    assert len(unlike) < len(cases) / 25
