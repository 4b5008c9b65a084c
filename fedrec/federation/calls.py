"""What a server asks of a client besides sums. `clients/dispatch.py` gives each its function."""

from enum import StrEnum


class Call(StrEnum):
    HELLO = "hello"  # who are you?
    DESCRIBE = "describe"  # what kind of data do you have?
    JOIN = "join"  # store your rows for this run
    FOLLOW = "follow"  # in a simulation: take over the earlier run's live data
    MASK_KEY = "secure.key"  # announce a key for the masks
    MATCH = "match"  # here is how many users have each item
    RECEIVE = "receive"  # here is a piece of a public file
    COPY = "receive.copy"  # in a simulation: copy such a file from the server's folder
    WEIGH = "weigh"  # fit your blend
    FINISH = "finish"  # measure the final model
    CLEAR = "clear"  # delete your work files
