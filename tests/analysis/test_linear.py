from itertools import permutations

from fmatic.analysis.linear import atom
from fmatic.ir.core import Value
from fmatic.ir.types import I64


def test_the_order_of_factors_does_not_follow_their_addresses():
    """Or else one program would compile to other code in each process."""
    orders = set()
    for places in permutations(range(3)):
        values = sorted((Value(I64) for _ in places), key=id)
        a, b, c = factors = [values[place] for place in places]
        product = atom(a) * atom(b) * atom(c)
        assert product == atom(c) * (atom(b) * atom(a))
        orders.add(tuple(map(factors.index, product.atoms())))
    assert len(orders) == 1
