"""A list or set as a result: an array for each number of its items, which Python puts together."""

from __future__ import annotations

from collections.abc import Callable

from fmatic.frontends.python.containers import items
from fmatic.frontends.python.containers.growing import Growing
from fmatic.frontends.python.results import Column, Listing, Output
from fmatic.frontends.python.values import recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Array, Scalar
from fmatic.frontends.python.values.scalars import cases_of, in_case
from fmatic.ir.signature import Element


def listing(e: Emitter, value: object, returned: Callable[[Array], Output]) -> Listing:
    assert isinstance(value, Growing)
    type = value.contents.settled()
    if type is None:
        return Listing(value.kind, None)
    listed = value.keys(e) if value.kind is set else value
    length, ahead, columns = listed.length(e), e.gap(), []

    with e.inside(e.counting(length).regions[0]) as (position,):

        def stored(number: Scalar) -> Output:
            with e.at(ahead):
                array = recipes.allocate(e, number.element, [length])
            recipes.store(e, array, [position], number)
            return returned(array)

        for number in items.numbers_in(listed.read(e, position)):
            cases = cases_of(number)
            flags = [stored(Scalar(Element.bool, case.when)) for case in cases[:-1]]
            numbers = [stored(in_case(e, number, case)) for case in cases]
            columns.append(
                Column(flags, numbers, [x.weak or value.contents.unifies for x in cases])
            )
    return Listing(value.kind, items.assembled(type, iter(columns)))
