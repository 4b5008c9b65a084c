"""Whom a node masks with: its partners' public keys, pinned as files beside its own key."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec

from fedrec.deployment import credentials
from fedrec.store.files import read_json, write_json

log = logging.getLogger("fedrec")


@dataclass(frozen=True)
class Partners:
    """An *identity* is a node's public key, as text."""

    key_file: Path
    folder: Path

    @cached_property
    def own_key(self) -> ec.EllipticCurvePrivateKey:
        return credentials.read_node_key(self.key_file)

    @property
    def own_identity(self) -> str:
        return credentials.identity_of(self.own_key.public_key())

    def _files(self) -> dict[Path, str]:
        return {file: credentials.read_public_key(file) for file in self.folder.glob("*.pub")}

    def pinned(self) -> set[str]:
        """With its own. Empty as long as it knows no partner."""
        others = set(self._files().values())
        return others | {self.own_identity} if others else set()

    def pin(self, identities: list[str]) -> None:
        """Being cut short must not leave too few keys, which would then seem to be all."""
        before, others = self._files(), set(identities) - {self.own_identity}
        if before:
            credentials.write_public_keys(self.folder, others - set(before.values()))
        elif others:
            fresh = self.folder.with_name(f".{credentials.file_name(*identities)}")
            credentials.write_public_keys(fresh, others)
            fresh.replace(self.folder)
        for file, identity in before.items():
            if identity not in identities:
                file.unlink()
        self._offer_file.unlink(missing_ok=True)

    @property
    def _offer_file(self) -> Path:
        return self.key_file.with_name("offered-partners.json")

    def offered(self) -> list[str]:
        """The server's admitted members, if those are not its partners."""
        return list(read_json(self._offer_file)["members"]) if self._offer_file.exists() else []

    def note_offer(self, identities: list[str]) -> None:
        if set(identities) == self.pinned():
            self._offer_file.unlink(missing_ok=True)
        elif identities != self.offered():
            write_json(self._offer_file, {"members": identities})
            log.warning("The federation's members have changed. See `fedrec federation trust`.")
