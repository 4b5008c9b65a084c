"""Interactions, the catalogue, splits and the clients' shards."""
