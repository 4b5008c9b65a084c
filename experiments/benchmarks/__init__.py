"""Benchmarks: `python -m experiments.benchmarks NAME`. docs/benchmarks.md has the results."""
