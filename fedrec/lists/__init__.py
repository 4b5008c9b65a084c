"""Building and tuning the item graph, from sums over the clients."""
