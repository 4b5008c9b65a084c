"""An opened run, and how a request finds its member and its user."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import near_miss
from fedrec.errors import FedrecError, NotFound
from fedrec.serving.identity import Identity, OtherMember, identify
from fedrec.serving.items import Items
from fedrec.serving.members import Member, Members
from fedrec.serving.tables import Tables
from fedrec.serving.trained import Trained
from fedrec.serving.users import User, find_user
from fedrec.settings import FileOptions
from fedrec.store.run import RunFolder, find_run

if TYPE_CHECKING:
    import pandas as pd

    from fedrec.serving.tables import Rows


class OpenedRun:
    def __init__(self, path: str | Path | None = None, **file_options: Any) -> None:
        """Open a trained run.

        Args:
            path: A run's folder, or one client's. By default the latest run.
            file_options: How to read the files that methods are given: the flags for files as
                keywords, such as `user_column`.
        """
        self._given, options = find_run(path), FileOptions.of(file_options)
        self._given.record()
        # A link may be moved to a newer run at any moment; this object stays with one run.
        linked = self._given.path.absolute() != self._given.path.resolve()
        self.trained = Trained(RunFolder(self._given.path.resolve()) if linked else self._given)
        self.members = Members(self.trained)
        self.tables = Tables(options, self.trained.settings, self.members)

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._given.path

    @property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds: errors, list quality, and each round's figures."""
        return dict(self.trained.run.read("metrics"))

    @property
    def rounds(self) -> pd.DataFrame:
        """A row for each round of training, with its figures and bytes."""
        import pandas as pd

        return pd.DataFrame(self.metrics.get("rounds") or {"round": []})

    def _member(self, client: object, user: object = None, items: Iterable[str] = ()) -> Member:
        member = None if client is None else self.members.named(client)
        if user is not None:
            member = self._identify(user, client).member
        return (member or self.members.selling(items)).catch_up()

    def _identify(self, user: object, client: object) -> Identity:
        try:
            return identify(self.members, user, client)
        except OtherMember as error:
            raise NotFound(str(error)) from None

    def user_id(self, user: object, client: object = None) -> str:
        """The id by which the run knows a user: under --prefix-users, with their member's name.

        Args:
            user: A user's id, with or without that prefix.
            client: Their member, where several have such an id.

        Returns:
            That id.
        """
        if self.members.prefix_users:
            return self._identify(user, client).user
        return self.members.spelt_user(user)

    def _catalogue_of(self, client: object, user: object = None) -> Catalogue:
        """Of the member that is meant. Where none is, it holds the ids of all."""
        if not self.members.have_own_ids or client is not None or user is not None:
            return self._member(client, user).items().catalogue
        return self._all_items

    @cached_property
    def _all_items(self) -> Catalogue:
        return reduce(Catalogue.filled_from, (member.trained.catalogue for member in self.members))

    def _user(
        self,
        user: object,
        ratings: Rows | None = None,
        client: object = None,
        ranker: str | None = None,
        with_held_out: bool = False,
        as_user: object = None,
    ) -> tuple[User, Items, str]:
        """With their member's items, and the name of the ranker."""
        if (user is None) == (ratings is None):
            raise FedrecError("Give either a user (--user) or a newcomer's history (--ratings).")
        who = as_user if user is None else user
        name_of_user = None if who is None else self._identify(who, client).user
        if ratings is None:
            member = self._member(client, user)
            events = member.live.events_of(str(name_of_user))
        else:
            events = self.tables.history(ratings, self._catalogue_of(client, as_user))
            member = self._member(client, as_user, (event.item for event in events))
            member.require_in_scale(events)
        items, name = member.items(), member.rankers.chosen(ranker, self.path)
        if ratings is not None and events and not len(items.rows_of(e.item for e in events)):
            raise FedrecError(
                f"None of the items, such as {events[0].item!r}, is in the catalogue."
            )
        found = find_user(member, items, name_of_user, events, with_held_out, what_if=user is None)
        return found, items, name

    def _known_user(
        self, user: object, ranker: str | None = None, client: object = None
    ) -> tuple[User, Items, str]:
        if not (found := self._user(user, client=client, ranker=ranker))[0].is_known:
            raise self.unknown(user)
        return found

    def unknown(self, user: object) -> NotFound:
        """The error for a user of whom nothing is known."""
        hint = near_miss([str(user)], (each for m in self.members for each in m.users.rows))
        hint = hint.replace("give --numeric-ids", "write it so, or train with --numeric-ids")
        return NotFound(f"User {str(user)[:300]!r} is not in this run.{hint}")
