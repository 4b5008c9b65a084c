"""Evolving a ranker over the signals, on lists from the whole catalogue."""
