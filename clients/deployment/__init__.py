"""Running a real node."""
