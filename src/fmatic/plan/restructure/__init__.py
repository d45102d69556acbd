"""The steps that rebuild a nest as plain loops around smaller nests, which are planned in turn."""
