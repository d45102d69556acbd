"""What a schedule would cost, found without building it."""
