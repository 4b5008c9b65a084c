"""Replacing a served run with nobody watching: the checks, the link, and old runs."""
