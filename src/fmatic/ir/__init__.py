"""The one intermediate representation: target-neutral SSA with structured control."""
