"""The release's number."""

from importlib.metadata import distributions

# It is written once, in pyproject.toml, where Flower needs it too.
__version__ = next(
    (each.version for name in ("fedrec", "fedrec-serving") for each in distributions(name=name)),
    "0+unknown",  # code that is not installed, as in a Flower bundle
)
