"""What each signal and each view of a history is worth to the blend, on validation rows alone."""

from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from clients import finishing
from experiments.benchmarks.harness import Given, trained
from fedrec.cli.tables import Table, percent
from fedrec.compute.arrays import Array, Arrays
from fedrec.ranking import likelihood, weighing
from fedrec.ranking.blend import Term
from fedrec.ranking.cases import cases_in
from fedrec.ranking.likelihood import Cases, Prior

AT = 10


def _validation_cases(given: Given, out: Path) -> tuple[list[Term], list[Arrays]]:
    """Those on which each member weighs its signals, which a finished run does not keep."""
    terms, members = list[Term](), dict[str, Arrays]()

    def weigh(client: Any, request: Any) -> Arrays:
        terms[:] = map(Term.parse, request["terms"])
        members[str(client.store.path)] = weighing.weighing_cases(client, request)
        return weighing.own_weights(client, request)

    with patch.object(finishing, "own_weights", weigh):
        trained(out, **given)
    return terms, [members[name] for name in sorted(members)]


def _ndcg(cases: Cases, terms: list[Term], kept: Array) -> float:
    """Of a blend of the kept terms. Each half of the users is scored by the other half's fit."""
    summed = sum(not term.is_power for term, keep in zip(terms, kept, strict=True) if keep)
    cases = cases._replace(terms=np.ascontiguousarray(cases.terms[..., kept]))
    prior = Prior.vague(np.sqrt(np.square(cases.terms).mean((0, 1))), summed)
    halves = [cases.take(np.arange(first, len(cases.hits), 2)) for first in (0, 1)]
    total = 0.0
    for fitted, scored in (halves, halves[::-1]):
        measure = partial(likelihood.measures_at_home, fitted, prior, summed, AT)
        weights = likelihood.fit(measure, prior, summed, len(fitted.hits), weighing.COMMON_STEPS)[0]
        total += likelihood.ndcg(scored, weights, summed, AT).sum()
    return total


def _losses(members: list[Arrays], terms: list[Term], blend: str) -> dict[str, float]:
    parts = zip(*(cases_in(member, blend)[0] for member in members), strict=True)
    cases = Cases(*map(np.concatenate, parts))
    used = np.asarray(cases.terms.any((0, 1)))
    whole, losses = _ndcg(cases, terms, used), {}
    labels = [(f"{t.side} `{t.signal}`", f"view: {t.view}") for t in terms]
    for label in {each for pair in labels for each in pair} - {"view: whole", "view: power"}:
        kept = used & [label not in pair for pair in labels]
        if (kept != used).any() and any(not terms[n].is_power for n in np.flatnonzero(kept)):
            losses[label] = 1 - _ndcg(cases, terms, kept) / whole
    return losses


def ablation(given: Given, scratch: Path) -> Table:
    """All members' users share one fit. With `members=yes`, each file of a folder is a member."""
    if (folder := Path(given["dataset"])).is_dir() and given.pop("members", None):
        del given["dataset"]
        given["client_files"] = ",".join(sorted(map(str, folder.iterdir())))
    terms, members = _validation_cases(given, scratch / "run")
    joined, alone = (_losses(members, terms, blend) for blend in ("joined", "alone"))
    rows = [
        [label, percent(joined.get(label)), percent(alone.get(label))]
        for label in sorted(joined | alone)
    ]
    return Table(
        f"The share of NDCG@{AT} that is lost without it", ["Part", "Blend", "Alone"], rows
    )
