"""Lists that change, and sets. `library/containers` has their methods."""
