"""Python functions as scalar loop nests, by abstract interpretation of their syntax trees."""
