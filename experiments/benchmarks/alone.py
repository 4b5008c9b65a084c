"""Whether `alone`, against which a gain is measured, is as good as what a member could build."""

from pathlib import Path

import numpy as np

from experiments.benchmarks.harness import Given, frame, trained, whole_dataset
from experiments.simulation.pooled import pooled_data
from experiments.studies.baselines import tuned_ease
from fedrec.cli.tables import Table, number

MEMBERS = {100: 6, 200: 6, 2000: 2}  # by their number of users


def alone(given: Given, scratch: Path) -> Table:
    """Each member is a random share of the data's users. EASE is tuned on its validation rows."""
    data, rows = whole_dataset(given), []
    table = frame(data).assign(**{} if data.times is None else {"time": data.times})
    table = table.assign(quantity=data.values) if data.is_events else table
    for size, count in MEMBERS.items():
        found = []
        for seed in range(count):
            users = np.random.default_rng(seed).permutation(data.user_ids)[:size]
            table[table.user.isin(users)].to_csv(file := scratch / "member.csv", index=False)
            run = trained(scratch / f"{size}-{seed}", dataset=str(file), clients=1, rounds=1)
            ease = tuned_ease(pooled_data(dataset=str(file)))[1][1]
            found.append([run["rankers"]["alone"]["ndcg"], ease])
        own, ease = np.mean(found, 0)
        rows.append([f"{size:,}", str(count), number(own), number(ease), number(own / ease, 3)])
    return Table("NDCG@10, in the mean", ["Users", "Members", "`alone`", "EASE", "Ratio"], rows)
