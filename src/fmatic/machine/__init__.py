"""What a target describes, its instructions, and the cost model."""
