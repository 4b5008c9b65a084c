"""Serving from a run folder, or from one client's folder alone. Nothing here changes a file."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fedrec.arrays import Array, Arrays, Rows
from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import positions
from fedrec.data.shard import check_scale
from fedrec.errors import FedrecError
from fedrec.explain.shares import reason
from fedrec.members import Member, Person, together
from fedrec.model.scoring import Population
from fedrec.model.shared import SharedModel
from fedrec.model.user import User
from fedrec.ranking import top_items
from fedrec.runs import RunFolder, find_run
from fedrec.settings import FileOptions
from fedrec.storage import damaged, read_arrays, read_json

if TYPE_CHECKING:
    import pandas as pd

    from fedrec.data.files import File
    from fedrec.guard.ranker import FormulaRanker

    Source: TypeAlias = pd.DataFrame | str | Path

log = logging.getLogger("fedrec")


def _source(source: Source) -> File | pd.DataFrame:
    from fedrec.data.files import only_file

    return only_file(source) if isinstance(source, str | Path) else source


class Recommender:
    """A trained run. Methods without an underscore are public; results have the commands' keys."""

    def __init__(self, path: str | Path | None = None, **file_options: Any) -> None:
        self._run: RunFolder = find_run(path)
        self._public, self._options = self._run.public(), FileOptions.of(file_options)
        self._model = SharedModel(read_arrays(self._public / "model.npz"))
        self._catalogue = Catalogue.load(self._public / "catalogue.json")
        if len(self._catalogue) != self._model.item_count:
            raise damaged(self._public / "catalogue.json", "it does not fit the model")
        self._members = [Member(folder, self._model) for folder in self._run.members()]
        self._last_ranker: tuple[Member | None, FormulaRanker] | None = None

    @property
    def path(self) -> Path:
        return self._run.path

    @property
    def metrics(self) -> dict[str, Any]:
        return dict(read_json(self._run.metrics_file))

    def predict(self, pairs: Source) -> pd.DataFrame:
        """In input order. `fallback` says whether the user, the item or both were unknown."""
        import pandas as pd

        from fedrec.data.ratings import read_pairs
        from fedrec.model.solve import spreads

        user_ids, item_ids = read_pairs(_source(pairs), self._options)
        model, (known, ids) = self._model, together(self._model, self._members)
        # Unknown users share a last row, with no history.
        stars = Rows(np.append(known.stars.starts, known.stars.starts[-1]), *known.stars[1:])
        everyone = Population(model, stars, np.pad(known.vectors, ((0, 1), (0, 0))))
        users, items = (
            positions(user_ids, ids) % (len(ids) + 1),
            positions(item_ids, self._catalogue.ids),
        )
        asked, rows = np.unique(users, return_inverse=True)
        wanted, population = (
            Rows.group(rows, items, np.zeros(len(rows)), len(asked)),
            everyone.take(asked),
        )
        back = np.argsort(np.argsort(rows, kind="stable"))
        unknown = (stars.lengths[users] == 0) + 2 * ((items < 0) | (model["counts"][items] == 0))
        columns = {
            "user": user_ids,
            "item": item_ids,
            "prediction": model.scale.clipped(population.score(wanted)[back]),
            "fallback": np.array(["", "user", "item", "both"])[unknown],
        }
        if model.is_bayesian:
            from fedrec.metrics import INTERVAL

            columns["std"] = spreads(model, population.stars, wanted)[back] * model.scale.star
            for name, side in (("low", -INTERVAL), ("high", INTERVAL)):
                columns[name] = np.clip(columns["prediction"] + side * columns["std"], *model.scale)
        return pd.DataFrame(columns)

    def recommend(
        self,
        user: object = None,
        *,
        ratings: Source | None = None,
        n: int = 10,
        ranker: str | None = None,
    ) -> dict[str, Any]:
        """A list for a known user, or for a newcomer's item and rating columns."""
        person = self._person(user, ratings)
        return next(self._lists([person], Population.of(person.user), n, self._ranker_name(ranker)))

    def recommend_all(self, n: int = 10, ranker: str | None = None) -> Iterator[dict[str, Any]]:
        """Every user's list, without reasons, computed a block of users at a time."""
        name = self._ranker_name(ranker)
        if not self._members:
            raise FedrecError(f"{self.path} holds no users. They are in the nodes' own folders.")
        for member in self._members:
            for span in member.population.blocks():
                rows = np.arange(span.start, span.stop)
                people, users = [member.person(row) for row in rows], member.population.take(rows)
                for row, listed in zip(
                    rows, self._lists(people, users, n, name, False), strict=True
                ):
                    yield {"user": member.shard.users[row]} | listed

    def explain(
        self, user: object = None, item: object = None, *, ratings: Source | None = None,
        neighbors: int = 10, ranker: str | None = None, all_clients: bool = False,
        end_user: bool = False,
    ) -> dict[str, Any]:  # fmt: skip
        """The nearest users and, for an item, their opinion and each rating's exact share."""
        from fedrec.explain.explanation import neighbourhood, score_parts

        person, name = self._person(user, ratings), self._ranker_name(ranker)
        row = None if item is None else int(positions([str(item)], self._catalogue.ids)[0])
        if row == -1:
            raise FedrecError(
                f"Item {str(item)!r} is not in the catalogue. Give an id, not a title."
            )
        if all_clients and self._run.record()["deployed"]:
            raise FedrecError(
                "Only a simulation holds all clients' users. Leave out --all-clients."
            )
        members = self._members if all_clients else [person.home] if person.home else []
        result = {"ranker": name, "neighbors_from": "all clients" if all_clients else "own client"}
        explanation: dict[str, Any] = result | neighbourhood(
            person, members, row, neighbors, end_user
        )
        if row is not None:
            explanation |= score_parts(person, row, self._catalogue)
        if name == "guard":
            explanation |= self._formula_parts(person, row)
        return explanation

    def keras_inputs(self, user: object, items: list[str]) -> Arrays:
        """What `model.keras` takes to score these items for this user."""
        from fedrec.model.keras_inputs import keras_inputs

        own, rows = self._person(user, None).user, positions(map(str, items), self._catalogue.ids)
        if (rows < 0).any():
            raise FedrecError(f"Item {items[int(rows.argmin())]!r} is not in the catalogue.")
        return keras_inputs([own], (own.vector - own.profiles.sum(0))[None], [rows])

    def _person(self, user: object, ratings: Source | None) -> Person:
        if (user is None) == (ratings is None):
            raise FedrecError("Give either a user (--user) or a newcomer's ratings (--ratings).")
        if ratings is not None:
            return self._newcomer(ratings)
        for member in self._members:
            if str(user) in member.rows:
                return member.person(member.rows[str(user)])
        raise FedrecError(
            f"User {str(user)!r} is not in {self.path}. For a newcomer, give --ratings with a "
            "file of items and ratings."
        )

    def _newcomer(self, source: Source) -> Person:
        from fedrec.data.ratings import read_newcomer

        given, scale = read_newcomer(_source(source), self._options), self._model.scale
        check_scale(given.values, scale)
        items = positions(given.item_ids, self._catalogue.ids)[given.items]
        unknown = [given.item_ids[code] for code in given.items[items < 0]]
        if len(unknown) == len(items):
            raise FedrecError(
                f"None of the rated items, such as {unknown[0]!r}, is in the catalogue."
            )
        if unknown:
            log.warning(
                "%d rated item(s), such as %r, are not in the catalogue.", len(unknown), unknown[0]
            )
        for note in given.notes:
            log.warning(note)
        values = given.values[items >= 0]
        user = User(self._model, items[items >= 0], scale.to_stars(values))
        return Person(user, values, items[:0], next(iter(self._members), None))

    def _ranker_name(self, asked: str | None) -> str:
        evolved = (self._public / "ranker.npz").exists()
        if asked not in (None, "rating", "guard"):
            raise FedrecError(f"--ranker {asked}: choose rating or guard.")
        if asked == "guard" and not evolved:
            raise FedrecError(f"{self.path} has no formula yet. Evolve one with `fedrec guard`.")
        return asked or ("guard" if evolved else "rating")

    @cached_property
    def _tables(self) -> Arrays:
        return read_arrays(self._public / "ranker.npz")

    def _formula_ranker(self, home: Member | None) -> FormulaRanker:
        from fedrec.guard.context import Site
        from fedrec.guard.formula import parse
        from fedrec.guard.ranker import FormulaRanker
        from fedrec.guard.terminals import all_terminals

        last = self._last_ranker
        if last is None or last[0] is not home:
            source = str(self._tables["formula"])
            try:
                formula = parse(source, all_terminals())
            except FedrecError as error:
                raise FedrecError(f"{self._public / 'ranker.npz'}: {error}") from None
            population = home.population if home else together(self._model, [])[0]
            site = Site(population, self._tables, self._catalogue)
            last = self._last_ranker = home, FormulaRanker(formula, site)
        return last[1]

    def _formula_parts(self, person: Person, item: int | None) -> dict[str, Any]:
        parts: dict[str, Any] = {"formula": str(self._tables["formula"])}
        if item is not None:
            ranker = self._formula_ranker(person.home)
            values = ranker.values(Population.of(person.user), np.array([person.row]))
            parts["formula_score"] = float(ranker.scores(values)[0, item])
            parts["terminals"] = dict(
                zip(ranker.terminals, values[0, :, item].tolist(), strict=True)
            )
        return parts

    def _lists(
        self, people: list[Person], users: Population, n: int, name: str, reasons: bool = True
    ) -> Iterator[dict[str, Any]]:
        if n < 1:
            raise FedrecError(f"-n {n}: ask for at least one item.")
        model, catalogue = self._model, self._catalogue
        stars = users.score_all(slice(None))
        heading: dict[str, Any] = {"ranker": name}
        ranker, scores = None, stars
        if name == "guard":
            ranker = self._formula_ranker(people[0].home)
            scores = ranker.scores(
                ranker.values(users, np.array([person.row for person in people]))
            )
            heading["formula"] = str(self._tables["formula"])
        held = np.concatenate([person.held_out for person in people])
        held_out = Rows(
            np.cumsum([0, *(len(p.held_out) for p in people)]), held, held.astype(np.float32)
        )
        lists = top_items(scores, users.stars, held_out, model.well_rated, n)
        for place, (person, listed) in enumerate(zip(people, lists, strict=True)):
            listed = listed[listed >= 0]
            shown = (
                scores[place, listed] if ranker else model.scale.from_stars(stars[place, listed])
            )
            predicted = model.scale.clipped(stars[place, listed])
            items = [
                {
                    "item": catalogue.ids[i],
                    "title": catalogue.titles[i],
                    "score": s,
                    "prediction": p,
                }
                for i, s, p in zip(listed, shown.tolist(), predicted.tolist(), strict=True)
            ]
            for entry, item in zip(items, listed, strict=True) if reasons else ():
                cited: Array | None = ranker.cited(person.user, item) if ranker else None
                shares = person.user.shares(item) if cited is None else cited
                entry["reason"] = reason(person.user, person.ratings, shares, catalogue)
            yield heading | {"items": items}
