"""FedAvg: its settings, a client's update, the server's round, and attacks and defences."""

from fedrec.strategies.fedavg.strategy import FedAvg

__all__ = ["FedAvg"]
