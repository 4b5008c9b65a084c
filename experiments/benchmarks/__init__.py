"""Benchmarks. Run one with `python -m experiments.benchmarks NAME`; docs/benchmarks.md has results."""
