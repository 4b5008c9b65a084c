"""All that a server uses of Flower beyond its public API."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fedrec.deployment.internals import Internals

PULL = "flwr.supercore.inflatable.inflatable_utils:pull_objects"
FLOWER = Internals(
    {
        PULL: ("initial_backoff",),
        "flwr.superlink.main:create_app": ("config", "superlink_lifespan_class"),
        "flwr.superlink.cli.flower_superlink:flower_superlink": (),
        "flwr.superlink.cli.flower_superlink:uvicorn": (),
    }
)


def pull_promptly() -> None:
    """A message is announced before its content is there, and Flower then waits a whole second."""
    FLOWER.get(PULL).__kwdefaults__["initial_backoff"] = 0.02


def run_superlink(wrap: Callable[[Any], Any]) -> None:
    """`flower-superlink`, with `wrap` around its web app and no line in the log for each poll."""
    create = FLOWER.get("flwr.superlink.main:create_app")
    FLOWER.set("flwr.superlink.main:create_app", lambda *given: wrap(create(*given)))
    uvicorn = FLOWER.get("flwr.superlink.cli.flower_superlink:uvicorn")
    uvicorn.run = partial(lambda run, **given: run(**given | {"access_log": False}), uvicorn.run)
    FLOWER.get("flwr.superlink.cli.flower_superlink:flower_superlink")()
