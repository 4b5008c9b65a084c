"""Rating errors and list quality, as sums over users."""
