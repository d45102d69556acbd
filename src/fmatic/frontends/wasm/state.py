"""An instance's state apart from its memory: a row of 16-byte slots.

The first has the memory's size and the size that it may grow to, in bytes. A slot for each global
follows, and then one for each data segment, with the length that `memory.init` may still read.
"""

from __future__ import annotations

from fmatic.frontends.wasm.sections import PAGE, Sections

SIZE, CAPACITY = 0, 8
_SLOT = 16


def global_place(index: int) -> int:
    return _SLOT * (1 + index)


def segment_place(sections: Sections, index: int) -> int:
    return global_place(len(sections.globals) + index)


def state_size(sections: Sections) -> int:
    return segment_place(sections, len(sections.segments))


def initial_state(sections: Sections, capacity: int) -> bytearray:
    size = PAGE * sections.memory.initial if sections.memory else 0
    slots = [size.to_bytes(8, "little") + capacity.to_bytes(8, "little")]
    slots += [variable.initial.data for variable in sections.globals]
    lengths = (len(s.data) if s.address is None else 0 for s in sections.segments)
    slots += [length.to_bytes(8, "little") for length in lengths]
    return bytearray().join(slot.ljust(_SLOT, b"\0") for slot in slots)
