"""A run's data: read, joined by live events, and split. A simulation also assigns it to clients."""

import hashlib
import threading
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.attackers import with_promoting_rows
from fedrec.data.catalogue import Catalogue, Scale, plain
from fedrec.data.core import core_of
from fedrec.data.generate import generate
from fedrec.data.ids import report_join
from fedrec.data.interactions import Interactions, joined, warnings_about
from fedrec.data.member_files import member_files
from fedrec.data.partition import assign_users, clients_by_column
from fedrec.data.readers.interactions import read_interactions
from fedrec.data.readers.items import read_items
from fedrec.data.scales import require_within, within_scale
from fedrec.data.shard import Shard
from fedrec.data.sources import GENERATED, locate, table_files
from fedrec.data.split import FOUND, Window, id_hashes, split, split_kind, split_of, validation_rows
from fedrec.data.ties import with_ties_settled
from fedrec.data.user_ids import prefixed_id
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions, Settings
from fedrec.settings.addresses import is_database

# What has happened since the export: it adds live events, and takes forgotten users out.
Update = Callable[[Interactions, bool], Interactions]


def read_dataset(dataset: str, options: FileOptions) -> Interactions:
    if dataset == GENERATED:
        return generate()
    source = locate(dataset)
    if options.query and not is_database(dataset):
        raise FedrecError(f"--query needs a database's URL, such as sqlite:///{dataset}.")
    if source.items or getattr(options, "items", None):  # the flag is then the items file's
        options = options.model_copy(update={"title_column": None})
    return read_interactions(source.interactions, options)


@dataclass
class Dataset:
    """Data as one party holds it, before there is a catalogue."""

    train: Interactions
    test: Interactions
    settings: Settings  # with the kind of split filled in
    notes: list[str]
    fingerprint: str
    settled: Scale | None = None  # the scale of the run that this one follows

    @classmethod
    def of(
        cls, data: Interactions, settings: Settings, update: Update | None = None,
        window: Window | None = None,
    ) -> "Dataset":  # fmt: skip
        notes, given = data.notes + warnings_about(data, bool(settings.client_files)), None
        data = with_ties_settled(data, settings)
        if settings.time_effects and not data.is_events:
            data.required_times("--time-effects")
        if data.is_events and settings.scale:
            raise FedrecError("--scale needs ratings, and this data holds events. Leave it out.")
        if settings.test:
            own = settings.model_copy(
                update={
                    "title_column": None,
                    "client_column": None,
                    "basket_column": None,
                    "split": None,
                    "test": None,
                }
            )
            given = read_interactions(
                table_files(settings.test),
                own.model_copy(update={"feedback": data.feedback}),
                beside=data,
            )
            for kind in ("user", "item"):
                ids, known = (getattr(part, f"{kind}_ids") for part in (given, data))
                notes += report_join(f"{kind}(s) of --test", ids, known, "the training data")
            notes += given.notes
            given = with_ties_settled(given, settings)
        if given is not None and not settings.split:
            settings = settings.model_copy(update={"split": split_of(data, given)})
            notes.append(
                f"--test {FOUND[str(settings.split)]}, so validation rows are cut that way."
            )
        settings = settings.model_copy(update={"split": split_kind(data, settings)})
        if (
            given is not None
            and not data.is_events
            and (both := data.shares_pair_with(given)).any()
        ):
            data = data.where(~both)
            notes.append(f"{both.sum():,} rating(s) are in --test too, and were not trained on.")
        parts = split(data, given, settings, window)
        # It covers the files alone, so that a run can be resumed after a user was forgotten.
        fingerprint = hashlib.sha256("".join(part.fingerprint() for part in parts).encode())
        if update:
            whole = update(data, True)
            parts, notes = (
                split(whole, given and update(given, False), settings, window),
                notes + whole.notes[len(data.notes) :],
            )
        if not len(parts[1]) and settings.test_size and settings.split == "time":
            notes.append(
                "Nothing is held out, as the newest rows all have one time, and such rows stay "
                "together. To measure the lists, give --split random, or an earlier --split-at."
                if not settings.split_at
                else f"Nothing is held out, as no row is from {settings.split_at} or later."
            )
        dataset = cls(*parts, settings, notes, fingerprint.hexdigest())
        if settings.scale:
            require_within(dataset.train, Scale.parse(settings.scale))
        return dataset

    @property
    def scale(self) -> Scale | None:
        values = self.train.values
        if self.train.is_events:
            return None
        return self.settled or Scale(plain(values.min()), plain(values.max()))

    @cached_property
    def _validation(self) -> Array:
        return validation_rows(self.train, self.settings)

    def shard(
        self, catalogue: Catalogue, scale: Scale | None, users: Container[str] | None = None
    ) -> Shard:
        train, marks, test = self.train, self._validation, self.test
        if users is not None:
            own = train.marks_of(users)
            train, marks, test = train.where(own), marks[own], test.where(test.marks_of(users))
        shard = Shard.build(train, marks, test, catalogue, scale)
        return replace(shard, repeats=self.settings.repeats == "yes")


class Simulation:
    """All clients' data. `names` says what each client is called, if the data names them."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._lock = settings, threading.Lock()
        self._whole: tuple[Shard, Array] | None = None
        self.products: list[Catalogue] = []  # what each member's own files say of its items
        if settings.client_files:
            files = member_files(settings.client_files)
            self._rows, self.products = _read_client_files(files, settings)
        else:
            self._rows = read_dataset(settings.dataset, settings)
        self._rows = core_of(self._rows, settings.min_user_rows, settings.min_item_rows)
        # Until `dataset` is first read, a caller may add live data, notes, and users' clients.
        self.update: Update | None = None
        self.notes: list[str] = []
        self.scales: dict[int, Scale] = {}  # as they were settled: by member, or 0 for all
        self.names, self.given_homes = list[str](), dict[str, int]()
        if self._rows.clients is not None:
            train = self._rows if settings.client_files else Dataset.of(self._rows, settings).train
            keep_order = bool(settings.client_files)
            self.names, self.given_homes = clients_by_column(self._rows, train, keep_order)
            if gone := [
                name for name in self._rows.client_names if name and name not in self.names
            ]:
                self.notes.append(
                    f"No member was made of {', '.join(gone[:10])}{', ...' * (len(gone) > 10)}: "
                    "their rows were all left out, or are of users who have more rows elsewhere."
                )

    @cached_property
    def dataset(self) -> Dataset:
        rows = self._rows
        del self._rows
        for member in (
            () if rows.is_events or self.settings.scale else range(len(self.products) or 1)
        ):
            own = rows.clients == member if self.products else True
            rows = within_scale(rows, self.scales.get(member), own)
        dataset = Dataset.of(rows, self.settings, self.update)
        settled = None if self.products or self.settings.scale else self.scales.get(0)
        return replace(dataset, notes=dataset.notes + self.notes, settled=settled)

    @cached_property
    def homes(self) -> dict[str, int]:
        if self.names:
            return self.given_homes
        train = self.dataset.train
        owners = assign_users(train, self.dataset.settings).tolist()
        return dict(zip(train.user_ids, owners, strict=True)) | self.given_homes

    def _clients_of(self, users: list[str]) -> Array:
        count = len(self.names) or self.dataset.settings.clients
        by_hash = id_hashes(users, 0, "client") % np.uint64(count)
        return np.array(
            [self.homes.get(u, k) for u, k in zip(users, by_hash.tolist(), strict=True)]
        )

    def users_of(self, client: int) -> set[str]:
        users = self.dataset.train.user_ids + self.dataset.test.user_ids
        return set(compress(users, self._clients_of(users) == client))

    def shard(self, client: int, catalogue: Catalogue, scale: Scale | None) -> Shard:
        """Members with files of their own each have a catalogue and a scale too."""
        if self.products:
            own = self.dataset.shard(catalogue, scale, self.users_of(client))
        else:
            with self._lock:
                if self._whole is None:
                    whole = self.dataset.shard(catalogue, scale)
                    self._whole = whole, self._clients_of(whole.users)
                whole, homes = self._whole
            own = whole.take(np.flatnonzero(homes == client))
        return with_promoting_rows(own, self.dataset.settings, client, catalogue)


def products_in(dataset: str, rows: Interactions, options: FileOptions) -> Catalogue:
    """The items of a member's rows, and of an items file that lies in one folder with those."""
    file = None if dataset == GENERATED else locate(dataset).items
    listed = read_items(file, options) if file else Catalogue.empty()
    return listed.filled_from(Catalogue.empty().including(rows.item_ids, rows.titles))


def _read_client_files(
    files: dict[str, str], settings: Settings
) -> tuple[Interactions, list[Catalogue]]:
    paths = list(files.values())
    parts: list[Interactions] = []
    homes: dict[str, int] = {}
    products = []
    for client, (name, path) in enumerate(files.items()):
        part = read_dataset(path, settings)
        products.append(products_in(path, part, settings))
        if settings.prefix_users:
            part = replace(part, user_ids=[prefixed_id(name, user) for user in part.user_ids])
        for user in part.user_ids:
            if homes.setdefault(user, client) != client:
                raise FedrecError(
                    f"User {user!r} is in both {paths[homes[user]]} and {path}, but a user lives "
                    "on one client. If these are different people, give --prefix-users."
                )
        is_described = products[-1].titles != products[-1].ids
        if parts and not (is_described or settings.client_items or settings.client_links):
            notes = report_join(f"item(s) of {path}", part.item_ids, parts[0].item_ids, paths[0])
            part = replace(part, notes=part.notes + notes)
        parts.append(replace(part, client_names=[name], clients=np.zeros(len(part), np.int32)))
    return joined(parts), products
