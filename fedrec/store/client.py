"""A client's private folder. Everything a client remembers is here, so it survives a restart."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedrec.compute.arrays import Arrays
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.features import without_unused
from fedrec.data.own_items import OwnItems
from fedrec.data.shard import Shard
from fedrec.errors import FedrecError
from fedrec.settings import Settings
from fedrec.store.files import damaged, read_arrays, write_arrays, write_text
from fedrec.store.run import PublicFiles, RunFolder, array_file

OWNER_ONLY = 0o600
BY_USER = ("private", "personal", "features")  # in these, "users/NAME" has a row for each user


class ClientStore:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.path = folder, folder.path
        self._files = PublicFiles(folder.path, OWNER_ONLY)
        self._latest: tuple[Path, Arrays] | None = None

    @cached_property
    def record(self) -> dict[str, Any]:
        return self.folder.record()

    @cached_property
    def settings(self) -> Settings:
        return self.folder.settings()

    @cached_property
    def shard(self) -> Shard:
        try:
            return Shard.from_arrays(self.read("ratings"))
        except FedrecError as error:
            if not self.has("ratings"):
                raise
            raise FedrecError(f"{error} Or delete it: --resume then makes it again.") from None

    def user_ids(self) -> list[str]:
        return list(read_arrays(self._files.file("ratings"), only="users")["users"].tolist())

    def make_folder(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.mkdir(mode=0o700, exist_ok=True)

    def create(self, shard: Shard) -> None:
        self.make_folder()
        self.write("ratings", shard.as_arrays())

    @property
    def has_own_items(self) -> bool:
        """If not, it speaks the run's catalogue, on the run's scale."""
        return self.has("links") or self.has("rare")

    def own_items(self, shared: Catalogue) -> OwnItems:
        items = OwnItems.all_of(shared)
        if self.has("links"):
            catalogue = Catalogue.from_json(self.folder.read("items"))
            items = OwnItems(catalogue, self.read("links")["links"], shared)
            if len(catalogue) != len(items.links):
                raise damaged(self._files.file("links"), "it does not fit items.json")
        return items.unlinking(self.read("rare")["own"]) if self.has("rare") else items

    def write_own_items(self, items: OwnItems) -> None:
        self.make_folder()
        self.write_document("items", items.catalogue.as_json())
        self.write("links", {"links": items.links, "own_ids": np.array(items.have_own_ids)})

    def write_links_table(self, text: str) -> None:
        self.make_folder()
        write_text(self.path / "links.csv", text, OWNER_ONLY)

    def catalogue(self) -> Catalogue:
        """The one whose rows its shard has."""
        return self.own_items(self.folder.public().catalogue()).catalogue

    def scale(self) -> Scale:
        return Scale(*read_arrays(self._files.file("ratings"), only="scale")["scale"].tolist())

    def has(self, name: str) -> bool:
        return self._files.has(name)

    def read(self, name: str) -> Arrays:
        return self._files.read(name)

    def write(self, name: str, arrays: Mapping[str, Any]) -> None:
        self._files.write(name, arrays)

    def remove(self, name: str) -> None:
        self._files.file(name).unlink(missing_ok=True)

    def write_document(self, document: str, content: Any) -> None:
        self.folder.write(document, content, OWNER_ONLY)

    def attributes(self) -> dict[str, dict[str, Any]]:
        """The other columns of its items files: by attribute, each item's value."""
        return dict(self.folder.read("attributes")) if self.folder.has("attributes") else {}

    def clear_work(self, job: str) -> None:
        self._files.clear_work(job)
        self._latest = None

    def receive(self, name: str, offset: int, piece: bytes, last: bool) -> Arrays | None:
        """A public file arrives in pieces. Once it is whole, it is returned and not stored."""
        target = self.path / array_file(name)
        partial = target.with_name(f".{target.name}.arriving")
        target.parent.mkdir(exist_ok=True)
        partial.touch(OWNER_ONLY)
        with partial.open("r+b") as stream:
            stream.seek(offset)
            stream.write(piece)
            stream.truncate()
        if not last:
            return None
        arrays = read_arrays(partial)
        partial.unlink()
        return arrays

    def _release_file(self, number: int) -> Path:
        return self.path / "releases" / f"{number}.npz"

    def released(self, number: int) -> Arrays | None:
        path = self._release_file(number)
        return read_arrays(path) if path.exists() else None

    def release(self, number: int, make: Callable[[], Arrays]) -> Arrays:
        """A noised release is made once. Asked again, the client repeats it, which is free."""
        if not (path := self._release_file(number)).exists():
            write_arrays(path, make(), OWNER_ONLY)
        return read_arrays(path)

    def _states(self, held_out: str) -> Path:
        """Where each round's private arrays go, by the rows that their training holds out."""
        return self.path / ("factors" if held_out == "test" else "guard-work/factors")

    def _state_files(self, held_out: str) -> dict[int, Path]:
        return {int(path.stem): path for path in self._states(held_out).glob("[0-9]*.npz")}

    def state_before(self, held_out: str, round_number: int, keep: int = 0) -> Arrays:
        """The private arrays as a round finds them.

        Those of this round or later come from an attempt that the server never counted, and go.
        The last two earlier ones stay: the server may yet repeat this round or the one before.
        """
        files = self._state_files(held_out)
        earlier = sorted(number for number in files if number < round_number)
        kept = {*earlier[-2:], *[number for number in earlier if number <= keep][-1:]}
        for number in files.keys() - kept:
            files[number].unlink()
        if not earlier:
            return {}
        latest, self._latest = self._latest, None
        if latest and latest[0] == files[earlier[-1]]:
            return latest[1]
        return read_arrays(files[earlier[-1]])

    def save_state(self, held_out: str, round_number: int, arrays: Arrays) -> None:
        path = self._states(held_out) / f"{round_number}.npz"
        write_arrays(path, arrays, OWNER_ONLY)
        self._latest = path, arrays

    def keep_state(self, round_number: int) -> None:
        files = self._state_files("test")
        saved = [number for number in files if number <= round_number]
        arrays = read_arrays(files[max(saved)]) if saved else {}
        self.write("private", {n: each for n, each in arrays.items() if "optimizer/" not in n})

    def forget(self, users: Collection[str]) -> None:
        """Take users out of every file. If this is cut short, doing it again finishes it."""
        for leftover in self.path.rglob(".*.partial"):
            leftover.unlink()
        if not (self.has("ratings") and any(user in users for user in self.user_ids())):
            return
        shard = Shard.from_arrays(self.read("ratings"))
        others = np.flatnonzero([user not in users for user in shard.users])
        for job in ("guard", "lists"):
            self.clear_work(job)
        whole_files = map(self._files.file, filter(self.has, ("users", *BY_USER)))
        for path in (*self._state_files("test").values(), *whole_files):
            arrays = read_arrays(path)
            for name, array in arrays.items():
                by_user = name in ("factors", "vectors") or name.startswith("users/")
                if by_user and len(array) == len(shard.users):
                    arrays[name] = array[others]
            write_arrays(path, without_unused(arrays) if "names" in arrays else arrays, OWNER_ONLY)
        self.write("ratings", shard.take(others).as_arrays())
