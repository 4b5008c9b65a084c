"""The ClientApp: unpack a request, answer it, pack the reply."""

import json
from collections.abc import Sequence
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, RecordDict
from flwr.app import Context as FlowerContext
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from clients.context import Context
from clients.dispatch import answer
from clients.flower_messages import Mod, answer_plainly, is_plain
from clients.node import Node, Refusal, node_with
from fedrec.federation.masking import ProtocolError
from fedrec.federation.protocol import INLINE_BYTES, BadRequest, BadUpload, serialise, unpack


def make_app(mods: Sequence[Mod] = ()) -> ClientApp:
    """`mods` see the rounds of a Flower strategy, and no other message."""
    client_app = ClientApp()

    @client_app.train()
    def train(message: Message, context: FlowerContext) -> Message:
        try:
            if is_plain(message):
                return answer_plainly(message, context, mods)
            return _handle(message, context)
        except Exception as error:
            reason = _reason(error, node_with(context.node_config))
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)

    return client_app


def _handle(message: Message, context: FlowerContext) -> Message:
    node = node_with(context.node_config)
    # Masking keys stay in the node's memory. After a restart, the server asks for new ones.
    kept = context.state.config_records.setdefault("masks", ConfigRecord({"json": "{}"}))
    by_run = json.loads(str(kept["json"]))
    try:
        request = unpack(message.content)
        reply = answer(Context(node, request), by_run.setdefault(request["run_id"], {}))
    finally:
        kept["json"] = json.dumps(by_run)
    layout, payload = serialise(reply.arrays)
    text: dict[str, Any] = {"config": json.dumps(reply.config), "layout": layout}
    if len(payload) <= INLINE_BYTES:
        return Message(
            RecordDict({"text": ConfigRecord(text | {"payload": payload})}), reply_to=message
        )
    packed = ArrayRecord({"payload": Array("uint8", (len(payload),), "raw", payload)})
    return Message(RecordDict({"arrays": packed, "text": ConfigRecord(text)}), reply_to=message)


def _reason(error: Exception, node: Node) -> str:
    if isinstance(error, Refusal | BadUpload | ProtocolError):
        return node.refusal(error)
    if isinstance(error, BadRequest):
        return f"it refuses the request: {error}"
    return node.failure(error)


app = make_app()
