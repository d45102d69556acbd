"""The table of x86 instructions, in a short form of the notation of Intel's manual.

To add an instruction, add its mnemonic and opcode under the layout that it has. The tests then
compare it with an assembler. Where two rows fit a template, the first is taken.

A layout is its schemes, its sizes, a role for each operand, and the operands:

    VE xyz RVM V V V/m*

    schemes   L legacy, V VEX, E EVEX
    sizes     b w d q of integers; x y z of vectors. They set the prefix 66, the bit W and L.
    roles     R ModRM's reg, M its r/m, V vvvv, O added to the opcode, I immediate, - none
    operands  b w d q x y z k   a register of that class
              R V               one of the layout's size
              H Q O             a vector of a half, a quarter or an eighth of that size
              V/m x/m32         or memory, of the register's size or of that many bits
              V/m*              or, with EVEX, one element that is broadcast
              mV m32 vmH        memory alone; with a vector of indices
              i8 i32            an immediate

An opcode is its prefix, map, byte and bit W, as in `66.0F38.B8.W1`. `w1` sets W only with EVEX,
and `/4` is the digit in ModRM's reg.
"""

from __future__ import annotations

from collections.abc import Iterator

_CONDITIONS = "o no b ae e ne be a s ns p np l ge le g"
CONDITION_CODES = {name: code for code, name in enumerate(_CONDITIONS.split())}

_INTEGERS = """
L d -
    ret C3  leave C9  cdq 99  cqo 99.W1  ud2 0F.0B  sfence 0F.AE/7  pause F3.90  nop 90
L d O q
    push 50  pop 58
L d M q/m
    call FF/2
L d M m8
    prefetcht0 0F.18/1
L b RM b b/m
    mov 8A
L b MR b/m b
    mov 88  test 84
L b MI b/m i8
    test F6/0
L wdq RM R R/m
    mov 8B  imul 0F.AF
L wdq MR R/m R
    mov 89  test 85
L dq MR mR R
    movnti 0F.C3  xadd 0F.C1  cmpxchg 0F.B1
L dq RM R m0
    lea 8D
L d OI d i32
    mov B8
L q MI q/m i32
    mov C7/0
L q OI q i64
    mov B8
L dq RM R b/m
    movzx 0F.B6  movsx 0F.BE
L dq RM R w/m
    movzx 0F.B7  movsx 0F.BF
L q RM q d/m
    movsxd 63
L dq RM R R/m
    popcnt F3.0F.B8  tzcnt F3.0F.BC  lzcnt F3.0F.BD
L dq RMI R R/m i32
    imul 69
L dq M R/m
    not F7/2  neg F7/3  mul F7/4  imul F7/5  div F7/6  idiv F7/7
L dq MI R/m i8
    rol C1/0  ror C1/1  shl C1/4  shr C1/5  sar C1/7
V dq RMV R R/m R
    shlx 66.0F38.F7  shrx F2.0F38.F7  sarx F3.0F38.F7
"""

_MASKS = """
V x RM k k/m64
    kmovq 0F.90.W1
V x MR m64 k
    kmovq 0F.91.W1
V x RM k d
    kmovw 0F.92
V x RM d k
    kmovw 0F.93
V x RM k k
    ktestb 66.0F.99  ktestw 0F.99  ktestd 66.0F.99.W1  ktestq 0F.99.W1
V y RVM k k k
    kandw 0F.41  kandd 66.0F.41.W1  kandq 0F.41.W1
    korw 0F.45  kord 66.0F.45.W1  korq 0F.45.W1
    kxorw 0F.47  kxord 66.0F.47.W1  kxorq 0F.47.W1
E xyz RM V k
    vpmovm2b F3.0F38.28  vpmovm2w F3.0F38.28.W1  vpmovm2d F3.0F38.38  vpmovm2q F3.0F38.38.W1
"""

_MOVES = """
V x -
    vzeroupper 0F.77
VE xyz RM V V/m
    vmovups 0F.10  vmovupd 66.0F.10.w1  vmovaps 0F.28  vmovsldup F3.0F.12  vmovshdup F3.0F.16
VE xyz MR mV V
    vmovups 0F.11  vmovupd 66.0F.11.w1  vmovaps 0F.29  vmovntps 0F.2B
E xyz RM V V/m
    vmovdqu8 F2.0F.6F  vmovdqu16 F2.0F.6F.W1
E xyz MR mV V
    vmovdqu8 F2.0F.7F  vmovdqu16 F2.0F.7F.W1
V xy RVM V V mV
    vmaskmovps 66.0F38.2C  vmaskmovpd 66.0F38.2D
V xy MVR mV V V
    vmaskmovps 66.0F38.2E  vmaskmovpd 66.0F38.2F
VE x RM x m32
    vmovss F3.0F.10
VE x MR m32 x
    vmovss F3.0F.11
VE x RM x m64
    vmovsd F2.0F.10.w1
VE x MR m64 x
    vmovsd F2.0F.11.w1  vmovhps 0F.17
VE x RM x x/m64
    vmovq F3.0F.7E.w1  vmovddup F2.0F.12.w1
VE yz RM V V/m
    vmovddup F2.0F.12.w1
VE d RM x d/m
    vmovd 66.0F.6E
VE d MR d/m x
    vmovd 66.0F.7E
VE q RM x q/m
    vmovq 66.0F.6E
VE q MR q/m x
    vmovq 66.0F.7E
VE xyz RM V x/m8
    vpbroadcastb 66.0F38.78
VE xyz RM V x/m16
    vpbroadcastw 66.0F38.79
VE xyz RM V x/m32
    vbroadcastss 66.0F38.18
VE yz RM V x/m64
    vbroadcastsd 66.0F38.19.w1
V y RM y m128
    vbroadcastf128 66.0F38.1A
E yz RM V m128
    vbroadcastf32x4 66.0F38.1A
E z RM z m256
    vbroadcastf64x4 66.0F38.1B.W1
V xy RMV V vmV V
    vgatherdps 66.0F38.92  vgatherqpd 66.0F38.93.W1
V xy RMV V vmH V
    vgatherdpd 66.0F38.92.W1
V xy RMV H vmV H
    vgatherqps 66.0F38.93
E xyz RM V vmV
    vgatherdps 66.0F38.92  vgatherqpd 66.0F38.93.W1
E xyz RM V vmH
    vgatherdpd 66.0F38.92.W1
E xyz RM H vmV
    vgatherqps 66.0F38.93
E xyz MR vmV V
    vscatterdps 66.0F38.A2  vscatterqpd 66.0F38.A3.W1
E xyz MR vmH V
    vscatterdpd 66.0F38.A2.W1
E xyz MR vmV H
    vscatterqps 66.0F38.A3
"""

_SHUFFLES = """
VE xyz RVM V V V/m*
    vunpcklps 0F.14  vunpcklpd 66.0F.14.w1  vunpckhps 0F.15  vunpckhpd 66.0F.15.w1
    vpermilps 66.0F38.0C  vpermilpd 66.0F38.0D.w1  vpackssdw 66.0F.6B
VE xyz RVM V V V/m
    vpunpcklbw 66.0F.60  vpunpcklwd 66.0F.61  vpunpckhbw 66.0F.68  vpunpckhwd 66.0F.69
    vpshufb 66.0F38.00  vpacksswb 66.0F.63
VE yz RVM V V V/m*
    vpermps 66.0F38.16
E yz RVM V V V/m*
    vpermpd 66.0F38.16.W1
E xyz RVM V V V/m*
    vpermt2ps 66.0F38.7F  vpermt2pd 66.0F38.7F.W1  vpermi2ps 66.0F38.77  vpermi2pd 66.0F38.77.W1
    vblendmps 66.0F38.65  vblendmpd 66.0F38.65.W1
    vpblendmd 66.0F38.64  vpblendmq 66.0F38.64.W1
E xyz RVM V V V/m
    vpermw 66.0F38.8D.W1  vpermt2w 66.0F38.7D.W1  vpermi2w 66.0F38.75.W1
    vpblendmb 66.0F38.66  vpblendmw 66.0F38.66.W1
VE xyz RMI V V/m* i8
    vpermilps 66.0F3A.04  vpermilpd 66.0F3A.05.w1
VE yz RMI V V/m* i8
    vpermq 66.0F3A.00.W1  vpermpd 66.0F3A.01.W1
VE xyz RVMI V V V/m* i8
    vshufps 0F.C6  vshufpd 66.0F.C6.w1
VE xyz RVMI V V V/m i8
    vpalignr 66.0F3A.0F
E xyz RVMI V V V/m* i8
    valignd 66.0F3A.03  vpternlogd 66.0F3A.25  vpternlogq 66.0F3A.25.W1
E yz RVMI V V V/m* i8
    vshuff32x4 66.0F3A.23
V y RVMI y y y/m i8
    vperm2f128 66.0F3A.06
V xy RVMI V V V/m i8
    vblendps 66.0F3A.0C  vblendpd 66.0F3A.0D  vpblendw 66.0F3A.0E
V xy RVMI V V V/m V
    vblendvps 66.0F3A.4A  vblendvpd 66.0F3A.4B  vpblendvb 66.0F3A.4C
VE x RVMI x x x/m32 i8
    vinsertps 66.0F3A.21
V y RVMI y y x/m i8
    vinsertf128 66.0F3A.18
E yz RVMI V V x/m i8
    vinsertf32x4 66.0F3A.18
E z RVMI z z y/m i8
    vinsertf64x4 66.0F3A.1A.W1
VE x MRI d/m8 x i8
    vpextrb 66.0F3A.14
VE x MRI m16 x i8
    vpextrw 66.0F3A.15
VE x MRI d/m x i8
    vextractps 66.0F3A.17
V y MRI x/m y i8
    vextractf128 66.0F3A.19
E yz MRI x/m V i8
    vextractf32x4 66.0F3A.19
E z MRI y/m z i8
    vextractf64x4 66.0F3A.1B.W1
"""

_INTEGER_VECTORS = """
VE xyz RVM V V V/m
    vpaddb 66.0F.FC  vpaddw 66.0F.FD  vpsubb 66.0F.F8  vpsubw 66.0F.F9  vpmullw 66.0F.D5
    vpminsb 66.0F38.38  vpminsw 66.0F.EA  vpminub 66.0F.DA  vpminuw 66.0F38.3A
    vpmaxsb 66.0F38.3C  vpmaxsw 66.0F.EE  vpmaxub 66.0F.DE  vpmaxuw 66.0F38.3E
VE xyz RVM V V V/m*
    vpaddd 66.0F.FE  vpaddq 66.0F.D4.w1  vpsubd 66.0F.FA  vpsubq 66.0F.FB.w1
    vpmulld 66.0F38.40  vpmuludq 66.0F.F4.w1
    vpminsd 66.0F38.39  vpminud 66.0F38.3B  vpmaxsd 66.0F38.3D  vpmaxud 66.0F38.3F
    vpsllvd 66.0F38.47  vpsllvq 66.0F38.47.W1  vpsrlvd 66.0F38.45  vpsrlvq 66.0F38.45.W1
    vpsravd 66.0F38.46
E xyz RVM V V V/m*
    vpmullq 66.0F38.40.W1  vpsravq 66.0F38.46.W1  vpord 66.0F.EB
    vpminsq 66.0F38.39.W1  vpminuq 66.0F38.3B.W1  vpmaxsq 66.0F38.3D.W1  vpmaxuq 66.0F38.3F.W1
E xyz RVM V V V/m
    vpsllvw 66.0F38.12.W1  vpsrlvw 66.0F38.10.W1  vpsravw 66.0F38.11.W1
V xy VMI V V i8
    vpsrlw 66.0F.71/2  vpsraw 66.0F.71/4  vpsllw 66.0F.71/6  vpsrldq 66.0F.73/3
    vpsrld 66.0F.72/2  vpsrad 66.0F.72/4  vpslld 66.0F.72/6  vpsrlq 66.0F.73/2  vpsllq 66.0F.73/6
E xyz VMI V V/m i8
    vpsrlw 66.0F.71/2  vpsraw 66.0F.71/4  vpsllw 66.0F.71/6  vpsrldq 66.0F.73/3
E xyz VMI V V/m* i8
    vpsrld 66.0F.72/2  vpsrad 66.0F.72/4  vpslld 66.0F.72/6
    vpsrlq 66.0F.73/2.W1  vpsraq 66.0F.72/4.W1  vpsllq 66.0F.73/6.W1
VE xyz RM V V/m
    vpabsb 66.0F38.1C  vpabsw 66.0F38.1D
VE xyz RM V V/m*
    vpabsd 66.0F38.1E
E xyz RM V V/m*
    vpabsq 66.0F38.1F.W1  vplzcntd 66.0F38.44  vplzcntq 66.0F38.44.W1
V xy RVM V V V/m
    vpcmpeqb 66.0F.74  vpcmpeqw 66.0F.75  vpcmpeqd 66.0F.76  vpcmpeqq 66.0F38.29
    vpcmpgtb 66.0F.64  vpcmpgtw 66.0F.65  vpcmpgtd 66.0F.66  vpcmpgtq 66.0F38.37
E xyz RVMI k V V/m i8
    vpcmpb 66.0F3A.3F  vpcmpw 66.0F3A.3F.W1  vpcmpub 66.0F3A.3E  vpcmpuw 66.0F3A.3E.W1
E xyz RVMI k V V/m* i8
    vpcmpd 66.0F3A.1F  vpcmpq 66.0F3A.1F.W1  vpcmpud 66.0F3A.1E  vpcmpuq 66.0F3A.1E.W1
V xy RM V V/m
    vptest 66.0F38.17  vtestps 66.0F38.0E
VE xyz RM V H/m
    vpmovsxbw 66.0F38.20  vpmovsxwd 66.0F38.23  vpmovsxdq 66.0F38.25
    vpmovzxbw 66.0F38.30  vpmovzxwd 66.0F38.33  vpmovzxdq 66.0F38.35
VE xyz RM V Q/m
    vpmovsxbd 66.0F38.21  vpmovsxwq 66.0F38.24  vpmovzxbd 66.0F38.31  vpmovzxwq 66.0F38.34
VE xyz RM V O/m
    vpmovsxbq 66.0F38.22  vpmovzxbq 66.0F38.32
E xyz MR H/m V
    vpmovwb F3.0F38.30  vpmovdw F3.0F38.33  vpmovqd F3.0F38.35
E xyz MR Q/m V
    vpmovdb F3.0F38.31  vpmovqw F3.0F38.34
E xyz MR O/m V
    vpmovqb F3.0F38.32
"""

_FLOATS = """
VE xyz RVM V V V/m*
    vandps 0F.54  vandpd 66.0F.54.w1  vandnps 0F.55  vandnpd 66.0F.55.w1
    vorps 0F.56  vorpd 66.0F.56.w1  vxorps 0F.57  vxorpd 66.0F.57.w1
V xy RVM V V V/m
    vaddsubps F2.0F.D0  vaddsubpd 66.0F.D0
E xyz RVM V V V/m*
    vscalefps 66.0F38.2C  vscalefpd 66.0F38.2C.W1  vdpbf16ps F3.0F38.52
VE xyz RM V V/m*
    vsqrtps 0F.51  vsqrtpd 66.0F.51.w1  vcvtdq2ps 0F.5B  vcvttps2dq F3.0F.5B
VE x RVM x x x/m32
    vsqrtss F3.0F.51  vcvtss2sd F3.0F.5A
VE x RVM x x x/m64
    vsqrtsd F2.0F.51.w1  vcvtsd2ss F2.0F.5A.w1
E x RVM x x x/m32
    vscalefss 66.0F38.2D
E x RVM x x x/m64
    vscalefsd 66.0F38.2D.W1
V xy RMI V V/m i8
    vroundps 66.0F3A.08  vroundpd 66.0F3A.09
E xyz RMI V V/m* i8
    vrndscaleps 66.0F3A.08  vrndscalepd 66.0F3A.09.W1
V x RVMI x x x/m32 i8
    vroundss 66.0F3A.0A  vcmpss F3.0F.C2
V x RVMI x x x/m64 i8
    vroundsd 66.0F3A.0B  vcmpsd F2.0F.C2
E x RVMI x x x/m32 i8
    vrndscaless 66.0F3A.0A
E x RVMI x x x/m64 i8
    vrndscalesd 66.0F3A.0B.W1
V xy RVMI V V V/m i8
    vcmpps 0F.C2  vcmppd 66.0F.C2
E xyz RVMI k V V/m* i8
    vcmpps 0F.C2  vcmppd 66.0F.C2.W1
E x RVMI k x x/m32 i8
    vcmpss F3.0F.C2
E x RVMI k x x/m64 i8
    vcmpsd F2.0F.C2.W1
VE x RM x x/m32
    vucomiss 0F.2E
VE x RM x x/m64
    vucomisd 66.0F.2E.w1
VE xyz RM V H/m*
    vcvtps2pd 0F.5A  vcvtdq2pd F3.0F.E6
VE xyz RM H V/m*
    vcvtpd2ps 66.0F.5A.w1  vcvttpd2dq 66.0F.E6.w1  vcvtneps2bf16 F3.0F38.72
E xyz RM V V/m*
    vcvtudq2ps F2.0F.7A  vcvtqq2pd F3.0F.E6.W1  vcvtuqq2pd F3.0F.7A.W1
    vcvttps2udq 0F.78  vcvttpd2qq 66.0F.7A.W1  vcvttpd2uqq 66.0F.78.W1
E xyz RM V H/m*
    vcvtudq2pd F3.0F.7A  vcvttps2qq 66.0F.7A  vcvttps2uqq 66.0F.78
E xyz RM H V/m*
    vcvtqq2ps 0F.5B.W1  vcvtuqq2ps F2.0F.7A.W1  vcvttpd2udq 0F.78.W1
VE dq RVM x x R/m
    vcvtsi2ss F3.0F.2A  vcvtsi2sd F2.0F.2A
E dq RVM x x R/m
    vcvtusi2ss F3.0F.7B  vcvtusi2sd F2.0F.7B
VE dq RM R x/m32
    vcvttss2si F3.0F.2C
VE dq RM R x/m64
    vcvttsd2si F2.0F.2C
E dq RM R x/m32
    vcvttss2usi F3.0F.78
E dq RM R x/m64
    vcvttsd2usi F2.0F.78
VE xyz RM V H/m
    vcvtph2ps 66.0F38.13
VE xyz MRI H/m V i8
    vcvtps2ph 66.0F3A.1D
V xy RM V m16
    vbcstnebf162ps F3.0F38.B1  vbcstnesh2ps 66.0F38.B1
V xy RM V mV
    vcvtneebf162ps F3.0F38.B0  vcvtneobf162ps F2.0F38.B0
    vcvtneeph2ps 66.0F38.B0  vcvtneoph2ps 0F38.B0
"""

# The families whose opcodes follow a rule.
_ARITHMETIC = {"add": 0, "or": 1, "and": 4, "sub": 5, "xor": 6, "cmp": 7}
_FLOAT_ARITHMETIC = {"add": "58", "mul": "59", "sub": "5C", "min": "5D", "div": "5E", "max": "5F"}
_FUSED = {"vfmadd": 0x98, "vfmsub": 0x9A, "vfnmadd": 0x9C, "vfnmsub": 0x9E}
_FUSED_ALTERNATING = {"vfmaddsub": 0x96, "vfmsubadd": 0x97}  # which have no scalar forms
_FUSED_ORDERS = {"132": 0x00, "213": 0x10, "231": 0x20}
# By suffix: the layout, the prefix of plain arithmetic, and the bit W.
_FLOAT_TYPES = {
    "ps": ("VE xyz RVM V V V/m*", "", 0),
    "pd": ("VE xyz RVM V V V/m*", "66.", 1),
    "ss": ("VE x RVM x x x/m32", "F3.", 0),
    "sd": ("VE x RVM x x x/m64", "F2.", 1),
}


def _rows() -> Iterator[tuple[str, str, str]]:
    """Each mnemonic, layout and opcode."""
    layout = ""
    for line in (_INTEGERS + _MASKS + _MOVES + _SHUFFLES + _INTEGER_VECTORS + _FLOATS).split("\n"):
        if not line.startswith(" "):
            layout = line
            continue
        words = line.split()
        for mnemonic, opcode in zip(words[::2], words[1::2], strict=True):
            yield mnemonic, layout, opcode
    for name, digit in _ARITHMETIC.items():
        yield name, "L b RM b b/m", f"{8 * digit + 2:02X}"
        yield name, "L wdq RM R R/m", f"{8 * digit + 3:02X}"
        yield name, "L b MI b/m i8", f"80/{digit}"
        yield name, "L wdq MI R/m i8", f"83/{digit}"
        yield name, "L w MI w/m i16", f"81/{digit}"
        yield name, "L dq MI R/m i32", f"81/{digit}"
    for name, code in CONDITION_CODES.items():
        yield f"set{name}", "L b M b/m", f"0F.9{code:X}/0"
        yield f"cmov{name}", "L dq RM R R/m", f"0F.4{code:X}"
    for suffix, (layout, prefix, wide) in _FLOAT_TYPES.items():
        for name, byte in _FLOAT_ARITHMETIC.items():
            yield f"v{name}{suffix}", layout, f"{prefix}0F.{byte}.w{wide}"
        is_scalar = suffix[0] == "s"
        for name, code in (_FUSED if is_scalar else _FUSED | _FUSED_ALTERNATING).items():
            for order, step in _FUSED_ORDERS.items():
                yield name + order + suffix, layout, f"66.0F38.{code + step + is_scalar:X}.W{wide}"


ROWS: dict[str, list[tuple[str, str]]] = {}  # each mnemonic's layouts and opcodes
for _mnemonic, _layout, _opcode in _rows():
    ROWS.setdefault(_mnemonic, []).append((_layout, _opcode))
