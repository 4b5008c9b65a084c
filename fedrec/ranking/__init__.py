"""From signals to lists."""
