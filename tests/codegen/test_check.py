"""The checker must catch each way of breaking an allocation."""

import pytest

from fmatic.codegen.check import AllocationError, check_allocation
from fmatic.codegen.generate import allocated
from fmatic.ir.parser import parse_module
from fmatic.ir.types import F32
from fmatic.machine.instructions import Transfer
from fmatic.targets import lookup
from tests.harness.machine import tile, with_four_registers

TARGET = with_four_registers(lookup("avx2"))


def routine_of(module):
    routine = allocated(module.functions["f"], module, TARGET)
    check_allocation(routine, TARGET)
    return routine


def transfers(routine):
    sequences = [b.insts for b in routine.blocks] + [
        e.moves for b in routine.blocks for e in b.exits
    ]
    return [(insts, inst) for insts in sequences for inst in insts if type(inst) is Transfer]


def swap_operands(routine):
    fma = next(i for b in routine.blocks for i in b.insts if i.form.name.startswith("vfmadd"))
    fma.places[0], fma.places[1] = fma.places[1], fma.places[0]


def drop_a_spill(routine):
    insts, spill = next(pair for pair in transfers(routine) if pair[1].place < 0)
    insts.remove(spill)


def drop_the_back_edge_moves(routine):
    routine.loops[0].blocks[0].entries[1].moves.clear()


def overlap_the_slots(routine):
    for slot in {inst.address.base for _, inst in transfers(routine) if inst.address}:
        slot.offset //= 2


def spill_half_a_vector(routine):
    spill = next(i for _, i in transfers(routine) if i.place < 0 and i.form.size == 32)
    spill.form = TARGET.store_form(1, 16)


def forget_what_is_written(routine):
    routine.touched = 0


@pytest.mark.parametrize(
    "damage",
    [
        swap_operands,
        drop_a_spill,
        drop_the_back_edge_moves,
        overlap_the_slots,
        spill_half_a_vector,
        forget_what_is_written,
    ],
)
def test_damage_is_caught(damage):
    routine = routine_of(tile(F32, 8, 3, 3))
    damage(routine)
    with pytest.raises(AllocationError):
        check_allocation(routine, TARGET)


def test_a_value_left_in_a_register_across_a_call_is_caught():
    source = """
    function @f(%x: f64) -> f64 {
      call @g
      return %x
    }"""
    routine = routine_of(parse_module(source))
    for insts, inst in transfers(routine):
        insts.remove(inst)
    with pytest.raises(AllocationError):
        check_allocation(routine, TARGET)
