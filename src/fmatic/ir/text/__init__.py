"""The text form of the IR, which docs/ir.md describes."""
