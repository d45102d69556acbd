"""Steers round the faults of Bochs 0.4.0. It refuses gathers and scatters indexed by zmm16-31 and
`vextractps` with EVEX.W set, gets the widening broadcasts of AVX-NE-CONVERT wrong, and reads 16
bytes for the 8 of an EVEX `vmovddup`."""

from functools import lru_cache

from tests.harness.needs import require_module

x86 = require_module("iced_x86")
Code, Instruction, MemoryOperand = x86.Code, x86.Instruction, x86.MemoryOperand
Mnemonic, Register = x86.Mnemonic, x86.Register

_FIRST_REGISTER = {16: Register.XMM0, 32: Register.YMM0, 64: Register.ZMM0}
_BELOW_THE_RED_ZONE = MemoryOperand(Register.RSP, displ=-256, displ_size=1)


@lru_cache(maxsize=16)
def with_detours(image):
    """Each such instruction becomes a jump to the end, where others do its work."""
    patched = bytearray(image)
    for instruction in x86.Decoder(64, image):
        start, end = instruction.ip, instruction.next_ip
        if others := _replacements(instruction):
            jump = _encoded([Instruction.create_branch(Code.JMP_REL32_64, len(patched))], start)
            patched[start:end] = jump.ljust(end - start, b"\xcc")
            back = Instruction.create_branch(Code.JMP_REL32_64, end)
            patched += _encoded([*others, back], len(patched))
    return bytes(patched)


def _replacements(instruction):
    if instruction.is_vsib and _number(instruction.memory_index) >= 16:
        return _with_low_index(instruction)
    if instruction.mnemonic in (Mnemonic.VBCSTNEBF162PS, Mnemonic.VBCSTNESH2PS):
        return _in_two_steps(instruction)
    if instruction.code == Code.EVEX_VEXTRACTPS_R64M32_XMM_IMM8 and instruction.memory_base:
        instruction.code = Code.EVEX_VEXTRACTPS_RM32_XMM_IMM8
        return (instruction,)
    if instruction.code == Code.EVEX_VMOVDDUP_XMM_K1Z_XMMM64:
        instruction.code = Code.EVEX_VPBROADCASTQ_XMM_K1Z_XMMM64
        return (instruction,)
    return ()


def _in_two_steps(instruction):
    number = _number(instruction.op0_register)
    xmm, ymm = Register.XMM0 + number, Register.YMM0 + number
    is_wide = instruction.op0_register == ymm
    if instruction.mnemonic == Mnemonic.VBCSTNESH2PS:
        widen = Instruction.create_reg_reg(Code.VEX_VCVTPH2PS_YMM_XMMM128, ymm, xmm)
    else:
        widen = Instruction.create_reg_reg_i32(Code.VEX_VPSLLD_YMM_YMM_IMM8, ymm, ymm, 16)
    instruction.code, instruction.op0_register = Code.VEX_VPBROADCASTW_YMM_XMMM16, ymm
    narrow = Instruction.create_reg_reg(Code.VEX_VMOVAPS_XMM_XMMM128, xmm, xmm)
    return (instruction, widen) if is_wide else (instruction, widen, narrow)


def _with_low_index(instruction):
    index = x86.RegisterInfo(instruction.memory_index)
    data = instruction.op0_register or instruction.op1_register
    spare = int(_number(data) == 0)
    instruction.memory_index = _FIRST_REGISTER[index.size] + spare
    borrowed, load = Register.ZMM0 + spare, Code.EVEX_VMOVUPS_ZMM_K1Z_ZMMM512
    return (
        Instruction.create_mem_reg(
            Code.EVEX_VMOVUPS_ZMMM512_K1Z_ZMM, _BELOW_THE_RED_ZONE, borrowed
        ),
        Instruction.create_reg_reg(load, borrowed, index.full_register),
        instruction,
        Instruction.create_reg_mem(load, borrowed, _BELOW_THE_RED_ZONE),
    )


def _number(register):
    return x86.RegisterInfo(register).number


def _encoded(instructions, address):
    encoder = x86.Encoder(64)
    for instruction in instructions:
        address += encoder.encode(instruction, address)
    return encoder.take_buffer()
