"""All that a server uses of Flower beyond its public API."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fedrec.deployment.internals import Internals

PULL = "flwr.supercore.inflatable.inflatable_utils:pull_objects"
# With proxy headers, uvicorn would let a caller claim to be on loopback.
OPTIONS = {"access_log": False, "proxy_headers": False}
FLOWER = Internals(
    {
        PULL: ("initial_backoff", "max_time"),
        "flwr.superlink.main:create_app": ("config", "superlink_lifespan_class"),
        "flwr.superlink.cli.flower_superlink:flower_superlink": (),
        "flwr.superlink.cli.flower_superlink:uvicorn": (),
    }
)


def pull_promptly() -> None:
    """A message is announced before its content is there, and Flower then waits a whole second."""
    FLOWER.get(PULL).__kwdefaults__["initial_backoff"] = 0.02


def limit_pulling(seconds: float) -> None:
    """Flower would wait for minutes for the rest of a reply whose sender has stalled."""
    FLOWER.get(PULL).__kwdefaults__["max_time"] = seconds


def run_superlink(wrap: Callable[[Any], Any]) -> None:
    """`flower-superlink`, with `wrap` around its web app and no line in the log for each poll."""
    create = FLOWER.get("flwr.superlink.main:create_app")
    FLOWER.set("flwr.superlink.main:create_app", lambda *given: wrap(create(*given)))
    uvicorn = FLOWER.get("flwr.superlink.cli.flower_superlink:uvicorn")
    uvicorn.run = partial(lambda run, **given: run(**given | OPTIONS), uvicorn.run)
    FLOWER.get("flwr.superlink.cli.flower_superlink:flower_superlink")()
