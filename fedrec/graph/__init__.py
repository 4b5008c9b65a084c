"""The item graph: a linear filter of the co-occurrence matrix, built and tuned from sums."""
