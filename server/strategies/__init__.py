"""One file for each way of fitting the shared model."""

from server.strategies.base import Strategy
from server.strategies.bayes import Bayes
from server.strategies.fedavg import FedAvg
from server.strategies.private import Private

STRATEGIES: dict[str, type[Strategy]] = {"fedavg": FedAvg, "bayes": Bayes, "private": Private}
