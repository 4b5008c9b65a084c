"""The item graph: a linear filter of the item-by-item co-occurrence matrix."""
