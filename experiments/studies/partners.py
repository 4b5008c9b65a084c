"""Who helps whom: the run again without each member in turn."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from experiments.inputs import as_files
from experiments.simulation.driver import train_quietly
from experiments.simulation.frames import common_ids, data_of, method_of
from fedrec.errors import FedrecError, quiet
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder


def _joined_ndcg(run: RunFolder, staying: list[int], scratch: Path) -> dict[int, float | None]:
    clients = run.clients()
    stores = [ClientStore(clients[number]) for number in staying]
    data = data_of(run, [store.folder for store in stores])
    homes = {
        user: f"{number:09}" for number, store in enumerate(stores) for user in store.user_ids()
    }
    data["dataset"] = data["dataset"].assign(member=data["dataset"].user.map(homes))
    if "test" in data:  # a user with no training row would get a client by chance
        data["test"] = data["test"][data["test"].user.isin(data["dataset"].user)]
    if not len(data.get("test", ())):
        return {}
    given = (
        method_of(run)
        | data
        | {"client_column": "member", "clients": "", "assortment": run.settings().assortment}
    )
    if all(store.has("assortment") for store in stores):
        files = [scratch / f"{number}.csv" for number in staying]
        for store, file in zip(stores, files, strict=True):
            sold = pd.Series(common_ids(store)[store.read("assortment")["sold"]])
            sold.drop_duplicates().to_frame("item").to_csv(file, index=False)
        given |= {"client_items": ",".join(map(str, files)), "assortment": "own"}
    with as_files({k: v for k, v in given.items() if v is not None}) as settings, quiet():
        trained = train_quietly(scratch / "run", settings)
    return {
        staying[int(name)]: client.read("metrics")["gain"]["joined"]
        for name, client in zip(trained.member_names(), trained.clients(), strict=True)
    }


def changes_without_each(
    run: RunFolder, on_step: Callable[[str], None]
) -> list[dict[str, float | None]]:
    """For each member: by partner, the relative change in its blend's NDCG when that one leaves."""
    if run.record()["deployed"] or "client" in run.record() or len(run.clients()) < 2:
        raise FedrecError("--partners needs a whole simulation of at least two clients.")
    names, found = run.member_names(), []
    for leaving in (
        None,
        *range(len(names)),
    ):  # all are trained in the same way, from the same rows
        on_step(
            "Training with every member"
            if leaving is None
            else f"Training without {names[leaving]}"
        )
        with tempfile.TemporaryDirectory() as scratch:
            found.append(
                _joined_ndcg(run, [n for n in range(len(names)) if n != leaving], Path(scratch))
            )
    whole, *without = found
    return [
        {
            partner: after / before - 1
            if (before := whole.get(member)) and (after := each.get(member)) is not None
            else None
            for number, (partner, each) in enumerate(zip(names, without, strict=True))
            if number != member
        }
        for member in range(len(names))
    ]
