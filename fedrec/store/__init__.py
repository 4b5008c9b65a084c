"""The only code that knows a path in a run folder."""
