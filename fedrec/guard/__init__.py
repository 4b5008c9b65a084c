"""GUARD: genetic programming of ranking formulas."""
