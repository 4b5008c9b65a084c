"""Everything that scores items for a user."""
