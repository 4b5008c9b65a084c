"""A Flower app whose clients only send each message back: the least that `flwr run` can take."""

import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

CLIENTS, WEIGHTS = 5, 250_000  # about those of SVD++ on MovieLens-1M
server = ServerApp()
client = ClientApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    return Message(message.content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    started = time.perf_counter()
    while len(nodes := list(grid.get_node_ids())) < CLIENTS:
        time.sleep(0.1)
    for _ in range(int(context.run_config["rounds"])):
        content = RecordDict({"weights": ArrayRecord([np.zeros(WEIGHTS, np.float32)])})
        replies = grid.send_and_receive([Message(content, node, "train") for node in nodes])
        assert sum(reply.has_content() for reply in replies) == CLIENTS
    Path(str(context.run_config["out"])).write_text(str(time.perf_counter() - started))
