"""The passes that bring loops into the form that the planner takes.

`canonical/unit_strides.py` is a short one to start from. They share these tools:

    editing.py               insert before a loop, replace it, copy or move its body
    structure.py             questions about a loop's shape
    rounds.py                rewrite each loop, with fresh analyses after a change
    survey.py                quick tests of whether a pass may apply, for `when` in the table
    analysis/dependence.py   `Dependences`: nesting, linear forms, ranges and aliasing in one
"""
