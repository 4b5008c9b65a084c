"""The two Flower apps together on one machine."""
