"""The methods of a `Recommender` that change or read live data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date
from functools import reduce
from itertools import chain, compress, islice
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrec.data.member_files import member_files
from fedrec.data.moments import lacks_zone
from fedrec.data.user_ids import prefixed_id
from fedrec.errors import FedrecError
from fedrec.serving import arms as experiments
from fedrec.serving import checks, live
from fedrec.serving import results as answers
from fedrec.serving.export import exported, one_item
from fedrec.serving.identity import identify
from fedrec.serving.opened import OpenedRun
from fedrec.serving.updates import check_file
from fedrec.store import forgetting

if TYPE_CHECKING:
    from fedrec.serving.tables import Rows


class LiveMethods(OpenedRun):
    def add(self, events: Rows, *, client: object = None) -> answers.Stored:
        """Store new ratings or events, all or none. They count from the next list on.

        Args:
            events: A file, a DataFrame, or a list of dicts with `user`, `item` and any of `rating`,
                `weight`, `type`, `time`, `id`, `client` and `list_id`.
            client: The member that new users join.

        Returns:
            How many were `stored`; how many were `duplicates`, of earlier ones or of what a user
            had before they were forgotten; and the number of `unknown_items`, whose events count
            once the item is added.
        """
        members, scale = self.members, self.members.scale
        members.require_any()
        if isinstance(events, list | tuple):
            checked = checks.as_events(events, scale, self.tables.kinds, with_users=True)
            pairs = list(zip(checked, events, strict=True))
            untimed = {event.id for event, given in pairs if given.get("time") is None}
            clients = [client if e.get("client") is None else e["client"] for e in events]
            fresh = placed = live.by_member(members, checked, clients)
            local = {
                e.id for e, given in pairs if e.id not in untimed and lacks_zone(str(given["time"]))
            }
        else:
            client = self._member_with_file(events) if client is None else client
            data = self.tables.interactions(events, self._catalogue_of(client))
            checked = checks.from_interactions(data, scale)
            untimed = {event.id for event in checked} if data.times is None else set()
            homes = live.homes_by_column(members, data) if client is None else {}
            clients = [homes.get(event.user, client) for event in checked]
            placed = live.by_member(members, checked, clients)
            rows = [event for own in placed.values() for event in own]
            unseen = {event.id for event in live.unseen_rows(members, rows, not untimed)}
            fresh = {m: [e for e in own if e.id in unseen] for m, own in placed.items()}
            marks = data.local_marks[data.file_order.argsort()]
            local = {event.id for event in compress(checked, marks)}
        stored, unknown = live.add(members, fresh, untimed, local), set[str]()
        for member, own in placed.items():
            items = {event.item for event in own}
            unknown |= items - member.knowing(items)
        return {
            "stored": stored,
            "duplicates": len(checked) - stored,
            "unknown_items": len(unknown),
        }

    def _member_with_file(self, file: object) -> str | None:
        """The member whose own file in --client-files this is."""
        text, names = self.trained.settings.client_files, [each.name for each in self.members]
        if not (text and isinstance(file, str | Path)):
            return None
        own = {Path(path).resolve(): name for name, path in member_files(text).items()}
        return name if (name := own.get(Path(file).resolve())) in names else None

    def item(self, item: object, *, client: object = None) -> answers.DescribedItem:
        """An item as it now is.

        Args:
            item: An item's id.
            client: The member whose item it is. By default the one that sells it.

        Returns:
            `item`, `title`, `genres`, `available` and `attributes`.
        """
        member = self._member(client, items=[str(item)])
        items = member.items()
        described = items.described(row := items.row(item))
        described["available"] &= bool(items.sold(member.kept_assortment)[row])
        return described

    def put_item(
        self,
        item: object,
        *,
        title: str | None = None,
        genres: Iterable[str] | None = None,
        available: bool | None = None,
        attributes: Mapping[str, Any] | None = None,
        client: object = None,
        decimal: str | None = None,
        date_format: str | None = None,
    ) -> answers.DescribedItem:
        """Add an item, or change what is given of one. What is None stays as it is.

        Args:
            item: An item's id.
            title: Its title.
            genres: Its genres.
            available: Whether it may be listed.
            attributes: Values by name, such as a price, for `where`, `boost` and `at_most`.
            client: The member whose item it is.
            decimal: The decimal mark of attributes that are given as text, if it is in doubt.
            date_format: The same for dates, such as %d/%m/%Y.

        Returns:
            The item as it now is: `item`, `title`, `genres`, `available` and `attributes`.
        """
        fields = {
            "item": item,
            "title": title,
            "genres": genres,
            "available": available,
            "attributes": attributes,
        }
        changes = self.tables.item_changes([fields], decimal=decimal, date_format=date_format)
        parts = live.shared_out(self.members, changes, client)
        live.change_items(self.members, parts)
        return one_item(next(iter(parts)), str(item))

    def put_items(
        self,
        items: Rows,
        *,
        client: object = None,
        decimal: str | None = None,
        date_format: str | None = None,
    ) -> dict[str, Any]:
        """Add or change many items, all or none.

        Args:
            items: An items file, a DataFrame, or a list of dicts with the arguments of `put_item`.
            client: The member whose items they are.
            decimal: The decimal mark of attributes that are given as text, if it is in doubt.
            date_format: The same for dates, such as %d/%m/%Y.

        Returns:
            `stored`, the number of items; how many are `new`; and under `changed`, how many of the
            others got another `title`, `genres`, `available` or value of each attribute.
        """
        changes = self.tables.item_changes(items, decimal=decimal, date_format=date_format)
        if not isinstance(items, list | tuple):
            check_file(changes, self._catalogue_of(client), bool(self.tables.options.item_column))
        parts = live.shared_out(self.members, changes, client)
        before = {member.stock: (member.items(), own) for member, own in parts.items()}.values()
        live.change_items(self.members, parts)
        new = {item for known, own in before for item in own if item not in known.catalogue.rows}
        changed = reduce(or_, (known.changes_in(own) for known, own in before), Counter[str]())
        return {"stored": len(changes), "new": len(new), "changed": dict(changed)}

    def users(self, query: str = "", n: int = 20) -> list[str]:
        """Find users by the start of their ids.

        Args:
            query: What an id must begin with.
            n: The most ids to give.

        Returns:
            The ids: those that the run was trained on, then those with live events alone.
        """
        self.members.catch_up()
        trained = (
            user for member in self.members for user in member.users.rows if user.startswith(query)
        )
        first = list(islice(trained, n))
        return list(
            dict.fromkeys(
                chain(first, self.members.live_users(query, 2 * n) if len(first) < n else ())
            )
        )[:n]

    def export(self, user: object, *, client: object = None) -> answers.Export:
        """All that is held about a user.

        Args:
            user: A user's id.
            client: Their member, where several have such an id.

        Returns:
            `user` and their `client`; their rows in `history`, `held_out` and `live_events`;
            `rows`, which is the history row by row, as a what-if takes it;
            `lists_served`, counted by arm; and their `vector`, if the model has one.
        """
        found, items, _ = self._known_user(user, client=client)
        return exported(self.user_id(user, client), found, items)

    def forget(self, user: object, *, client: object = None) -> bool:
        """Remove a user from every run that shares the live data, and from later training.

        Only what is dated later counts for them again. Their trace in the shared weights lasts
        until a training from scratch.

        Args:
            user: A user's id. It is recorded even if no run has it yet.
            client: Their member, where several have such an id.

        Returns:
            Whether anything was held of them.
        """
        names = [each.name for each in self.members.require_any()]
        given = checks.require_text(str(user), "A user's id", 2**16)
        name, member, _ = identify(self.members, given, client)
        spellings = [name]
        if self.members.prefix_users and not member:
            raise FedrecError(
                f"No member has a user {name[:100]!r} yet, and several may get one. Say whose it "
                f"is, with --client and the id as that member has it: {', '.join(names[:40])}."
            )
        if self.members.prefix_users and member:  # format 4 stored live events under the bare id
            bare = name.removeprefix(prefixed_id(member.name, ""))
            spellings += [bare] if bare != name and member.live.mentions(bare) else []
        held = [forgetting.forget(self.trained.run, each) for each in spellings]
        return any(held)

    def results(self, arms: str | None = None, since: date | None = None) -> experiments.Results:
        """How often each arm's lists led to an event.

        Args:
            arms: The experiment, as `fedrec serve --arms` named it, or "none" for lists without
                arms. By default the one that was served last.
            since: Count only the lists of this day, in UTC, and later.

        Returns:
            What `fedrec results --json` prints: under `arms`, each arm's lists, clicks and rate,
            with a 95% interval over users; and the times of the `first` and `last` list.
        """
        self.members.require_any()
        own = self.members.stores if "client" in self.trained.run.record() else None
        return experiments.results(own or self.members.data.stores(), arms, since)
