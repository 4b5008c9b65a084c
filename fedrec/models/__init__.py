"""SVD++ and its relatives."""
