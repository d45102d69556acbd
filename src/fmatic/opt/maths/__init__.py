"""Elementary functions, written in terms of FMA."""
