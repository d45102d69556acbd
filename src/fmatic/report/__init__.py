"""What `explain` gives: the compiler's decisions, their predicted cost, and what would lower it."""
