"""All that a node uses of Flower beyond its public API."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from flwr.app import Message

from fedrec.deployment.internals import Internals

HEARTBEAT_SECONDS = 10  # the shortest that Flower allows; two missed ones mark a node as gone
TOO_MANY_REQUESTS = 429
OBJECTS = "flwr.supercore.inflatable.inflatable_object"
TRANSFER = "flwr.supercore.inflatable.inflatable_utils"
FLEET = "flwr.supernode.fleet_http_connection"
# Each name that is used below, with the parameters that it must have.
USED = {
    "flwr.supercore.task_identity:TaskIdentity": (),
    "flwr.supercore.run:Run": (),
    "flwr.supercore.heartbeat:HEARTBEAT_DEFAULT_INTERVAL": (),
    f"{FLEET}:HEARTBEAT_DEFAULT_INTERVAL": (),
    f"{FLEET}:http_request_response": (
        "server_address",
        "root_certificates",
        "authentication_keys",
        "max_retries",
    ),
    "flwr.supercore.heartbeat:HeartbeatSender": ("heartbeat_fn",),
    f"{FLEET}:HeartbeatSender": ("heartbeat_fn",),
    "flwr.supercore.retry:make_simple_http_retry_invoker": (),
    f"{FLEET}:make_simple_http_retry_invoker": (),
    f"{FLEET}:flwr_exit": ("code", "message"),
    f"{OBJECTS}:get_all_nested_objects": ("obj",),
    f"{OBJECTS}:get_object_tree": ("obj",),
    f"{OBJECTS}:iterate_object_tree": ("tree",),
    f"{OBJECTS}:no_object_id_recompute": (),
    f"{TRANSFER}:pull_objects": ("object_ids", "pull_object_fn", "initial_backoff"),
    f"{TRANSFER}:push_objects": ("objects", "push_object_fn", "object_ids_to_push"),
    f"{TRANSFER}:inflate_object_from_contents": ("object_id", "object_contents"),
}


FLOWER = Internals(USED)


def claim_identity(run_id: int, node_id: int) -> None:
    """`Message` cannot be made outside a Flower task without this."""
    identity = FLOWER.get("flwr.supercore.task_identity:TaskIdentity")
    identity.task_id, identity.run_id, identity.node_id = 1, run_id, node_id


def empty_run(run_id: int) -> Any:
    return FLOWER.get("flwr.supercore.run:Run").create_empty(run_id)


def pull_promptly() -> None:
    """A message is announced before its content is there, and Flower then waits a whole second."""
    FLOWER.get(f"{TRANSFER}:pull_objects").__kwdefaults__["initial_backoff"] = 0.02


class Refused(Exception):
    """The SuperLink would not let this node in."""


def _is_told_to_wait(error: Exception) -> bool:
    return getattr(getattr(error, "response", None), "status_code", None) == TOO_MANY_REQUESTS


def _patient_invoker() -> Any:
    """Flower tries a request again after a proxy's 503, but not after its 429."""
    invoker = FLOWER.get("flwr.supercore.retry:make_simple_http_retry_invoker")()
    gives_up = invoker.should_giveup
    invoker.should_giveup = lambda error: not _is_told_to_wait(error) and gives_up(error)
    return invoker


def _lasting_heartbeat(failures: list[Exception], beat: Callable[[], bool]) -> Any:
    """An error would end Flower's thread, and leave the node running, but offline for ever."""

    def careful() -> bool:
        try:
            return beat()
        except Exception as error:
            if not _is_told_to_wait(error):
                failures.append(error)
            return False

    return FLOWER.get("flwr.supercore.heartbeat:HeartbeatSender")(careful)


class Connection:
    def __init__(self, calls: tuple[Any, ...], failures: list[Exception]) -> None:
        self._failures = failures  # of its heartbeats
        self.node_id, self._receive, self._send, _, _, self._pull, self._push, self._confirm = calls

    def receive(self) -> Message | None:
        """The app bundle that goes with a message is never fetched."""
        if self._failures:
            raise self._failures[0]
        if (announced := self._receive()) is None:
            return None
        head, tree = announced
        run_id, message_id = head.metadata.run_id, head.metadata.message_id
        ids = [each.object_id for each in FLOWER.get(f"{OBJECTS}:iterate_object_tree")(tree)]
        contents = FLOWER.get(f"{TRANSFER}:pull_objects")(
            ids, partial(self._pull, run_id), max_time=120
        )
        self._confirm(run_id, message_id)
        message: Message = FLOWER.get(f"{TRANSFER}:inflate_object_from_contents")(
            message_id, contents
        )
        message.metadata.__dict__["_message_id"] = message_id
        claim_identity(run_id, self.node_id)
        return message

    def send(self, reply: Message, seconds: float) -> None:
        with FLOWER.get(f"{OBJECTS}:no_object_id_recompute")():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            objects = FLOWER.get(f"{OBJECTS}:get_all_nested_objects")(reply)
            wanted, session = self._send(
                reply, FLOWER.get(f"{OBJECTS}:get_object_tree")(reply), seconds
            )
            push = partial(self._push, reply.metadata.run_id, session)
            FLOWER.get(f"{TRANSFER}:push_objects")(objects, push, object_ids_to_push=wanted)


@contextmanager
def connect(address: str, certificate: Path, private_key: Any) -> Iterator[Connection]:
    """An error within is logged by Flower, and ends the block without being raised."""

    def refuse(code: int, message: str = "") -> None:
        raise Refused(" ".join(message.split()))

    for module in ("flwr.supercore.heartbeat", FLEET):
        FLOWER.set(f"{module}:HEARTBEAT_DEFAULT_INTERVAL", HEARTBEAT_SECONDS)
    FLOWER.set(f"{FLEET}:flwr_exit", refuse)
    FLOWER.set(f"{FLEET}:make_simple_http_retry_invoker", _patient_invoker)
    failures: list[Exception] = []
    FLOWER.set(
        f"{FLEET}:HeartbeatSender", lambda heartbeat_fn: _lasting_heartbeat(failures, heartbeat_fn)
    )
    pull_promptly()
    keys = private_key, private_key.public_key()
    opened = FLOWER.get(f"{FLEET}:http_request_response")
    with opened(address, False, certificate.read_bytes(), keys, max_retries=2) as calls:
        yield Connection(calls, failures)
