"""The ServerApp as a deployment runs it."""

from server.app import app
from server.deployment.flower_internals import pull_promptly

__all__ = ["app"]

pull_promptly()
