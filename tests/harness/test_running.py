"""The harness tells right from wrong, natively and under Bochs."""

import numpy as np
import pytest

from fmatic.ir.core import Function, Region
from fmatic.ir.types import F32, F64, I64, PTR
from fmatic.machine.code import MachineCode
from tests.harness import bochs
from tests.harness.guarded import guarded
from tests.harness.running import Runnable

# vmovups zmm1, [rdi + rsi]; vaddps zmm1, zmm1, zmm1; vmovups [rdi], zmm1; vzeroupper; ret
DOUBLE = "62f17c48100c37 62f1744858c9 62f17c48110f c5f877 c3"


def runnable(text, types, results=(), emulate=True, imports=None):
    code = MachineCode(bytes.fromhex(text), {"f": 0}, imports or {}, (), str)
    return Runnable(code, "x86-64-v4", Function("f", Region(types), results), emulate)


@pytest.mark.parametrize("emulate", [False, True])
def test_avx512_runs(emulate, guard):
    x = guard(np.arange(16, dtype="f4"))
    runnable(DOUBLE, [PTR, I64], emulate=emulate)(x, 0)
    assert x.tolist() == list(range(0, 32, 2))


@pytest.mark.parametrize("emulate", [False, True])
def test_scalars_travel_in_registers_and_on_the_stack(emulate):
    last = runnable("488b442410 4801c8 4801d0 c3", [I64] * 8, (I64,), emulate)
    assert last(0, 0, 100, 20, 0, 0, 0, -3) == 117  # [rsp + 16] + rcx + rdx
    second = runnable("0f28c1 c3", [F64, I64, F32], (F32,), emulate)  # movaps xmm0, xmm1
    assert second(1.0, 2, 0.1) == np.float32(0.1)


@pytest.mark.parametrize(("side", "offset"), [("start", -1), ("end", 1)])
def test_one_byte_outside_faults(side, offset):
    with pytest.raises(bochs.Fault, match="page fault"):
        runnable(DOUBLE, [PTR, I64])(guarded(np.zeros(16, "f4"), side), offset)


def test_a_gather_may_take_its_index_from_a_high_register():
    # vmovups zmm17, [rsi]; kxnorw k1, k1, k1; vgatherdps zmm0{k1}, [rdi + zmm17*4]
    # vmovups [rdi], zmm0; ret
    x = np.arange(16, dtype="f4")
    gather = runnable("62e17c48100e c5f446c9 62f27d4192048f 62f17c481107 c3", [PTR, PTR])
    gather(x, np.arange(15, -1, -1, dtype="i4"))
    assert x.tolist() == list(range(15, -1, -1))


def test_a_clobbered_register_faults():
    with pytest.raises(bochs.Fault, match="rbx"):
        runnable("31db c3", [])()


def test_emulated_code_can_allocate():
    # call malloc; mov rdx, rax; mov [rax], rax; call malloc; sub rax, rdx; ret
    text = "ff1510000000 4889c2 488900 ff1504000000 4829d0 c3" + "00" * 8
    assert runnable(text, [I64], (I64,), imports={"malloc": 22})(100) == 112


def test_a_guarded_copy_keeps_its_layout(guard):
    original = np.arange(60.0).reshape(3, 20)[::-1, ::3]
    copy = guard(original)
    assert copy.strides == original.strides
    assert (copy == original).all()
    assert guard(np.empty((0, 3))).shape == (0, 3)
