"""Which of a model's weights are shared, which are a client's own, and which each user's."""

from dataclasses import dataclass

import numpy as np

from fedrec.compute.arrays import Arrays
from fedrec.models.keras.building import (
    built,
    check_training,
    learning_rate_of,
    names_within,
    refusal,
    weights_by_name,
)
from fedrec.models.keras.model import KerasModel

OTHER_USERS = 7919  # a size that no layer has by chance


@dataclass(frozen=True)
class Layout:
    first: Arrays  # every weight before training, in a model of one user
    shared: list[str]  # those that travel in each round
    frozen: list[str]  # those that travel once
    by_client: list[str]
    by_user: list[str]  # under --clients users, all private weights
    tables: list[str]  # those of `by_user` that have a row for each user
    personal: list[str]
    takes_users: bool
    has_schedule: bool
    without_gradient: list[str]  # such as a normalisation's moving averages


def layout_of(definition: KerasModel, items: int) -> Layout:
    """Found by building the model for another number of users, and comparing shapes."""
    many = built(definition, items, OTHER_USERS)
    frozen = check_training(definition, many, items)
    model = built(definition, items, 1, many.takes_users)
    first = {name: np.array(each) for name, each in weights_by_name(definition, model).items()}
    larger = {name: each.shape for name, each in weights_by_name(definition, many).items()}
    if first.keys() != larger.keys():
        raise refusal(definition, "must have the same layers each time that it is built")
    growth = {name: np.subtract(larger[name], first[name].shape) for name in first}
    private = names_within(definition, model, definition.private)
    tables = [name for name in first if (growth[name] > OTHER_USERS // 2).any()]
    for name in tables:
        if name not in private:
            raise refusal(
                definition,
                f"has the weight {name}, which grows with its users and would be uploaded. Name "
                "its layer in `private`",
            )
        if larger[name][0] != OTHER_USERS:
            raise refusal(definition, f"must give {name} exactly `users` rows")
    shared = [name for name in first if name not in private]
    if set(shared) <= set(frozen):
        raise refusal(
            definition, "has only private or frozen layers, so there is nothing to federate"
        )
    for name in shared:
        if first[name].dtype != np.float32:
            raise refusal(definition, f"has the weight {name}, which is not float32")
    by_user = private if definition.settings.user_clients else tables
    return Layout(
        first,
        [name for name in shared if name not in frozen],
        [name for name in shared if name in frozen],
        [name for name in private if name not in by_user],
        by_user,
        tables,
        names_within(definition, model, definition.personal),
        many.takes_users,
        learning_rate_of(model) is None,
        [weight.path for weight in model.non_trainable_weights],
    )
