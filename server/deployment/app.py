"""The ServerApp as a deployment runs it."""

from server.app import app
from server.deployment.flower_internals import limit_pulling, pull_promptly
from server.transport import Channel

__all__ = ["app"]

pull_promptly()
Channel.on_waiting.append(limit_pulling)
