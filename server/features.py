"""What is public of a run's features: the items' values, and the columns of the users'."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedrec.compute.arrays import Arrays
from fedrec.data.features import Features, in_columns
from fedrec.errors import FedrecError
from fedrec.settings import Settings
from fedrec.store.run import RunFolder

Columns = dict[str, list[str]]  # by "item" and "user"


def settled_columns(
    found: Columns, settings: Settings, run: RunFolder, notes: list[str]
) -> Columns:
    """Trained weights belong to their columns, so a run that starts from some keeps those."""
    earlier = RunFolder(Path(settings.init_from)) if settings.init_from else run
    source = next((each.whole() for each in (run, earlier) if each.has("run")), None)
    settled: Columns = source.record().get("feature_columns", {}) if source else found
    for role in sorted({*found, *settled}):
        if not set(found.get(role, ())) & set(settled.get(role, ())):
            raise FedrecError(
                f"--{role}-features has no column in common with those that the earlier weights "
                "were trained on. Give the same columns under the same header, or begin a new run "
                "without --init-from."
            )
        new, gone = set(found[role]) - set(settled[role]), set(settled[role]) - set(found[role])
        if new and source != run:
            notes.append(
                f"{len(new)} column(s) or categories of --{role}-features are new since the run "
                f"of --init-from, and are left out. {len(gone)} of that run's are zero."
            )
    return settled


def public_features(
    items: Features | None, columns: Columns, ids: Sequence[str], notes: list[str]
) -> Arrays:
    arrays = {"user_columns": np.array(columns["user"])} if "user" in columns else {}
    if items:
        arrays["item_features"] = in_columns(items.of(ids), items.columns, columns["item"])
        if lacking := len(set(ids) - set(items.ids)):
            notes.append(f"{lacking:,} of {len(ids):,} items have no features, and get zeros.")
    return arrays


def fingerprint_of(arrays: Mapping[str, Any]) -> str:
    return "".join(hashlib.sha256(each.tobytes()).hexdigest() for each in arrays.values())
