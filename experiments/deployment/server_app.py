"""The ServerApp as a deployment runs it."""

from experiments.flower_internals import pull_promptly
from server.app import app

__all__ = ["app"]

pull_promptly()
