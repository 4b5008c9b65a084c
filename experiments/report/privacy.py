"""What a report may show of users, and what it says of the run's protection."""

from typing import Any

from fedrec.data.shard import Shard
from fedrec.data.sources import NAMES
from fedrec.settings import Settings
from fedrec.store.run import RunFolder

QUOTING_NOTES = ("user(s) of", "Times were not used", " by user ")


def shows_users(run: RunFolder) -> bool:
    """Unless asked: only those of a built-in public set, and not once they were left out."""
    settings = run.settings()
    own_rows = settings.client_files or settings.test or settings.init_from or settings.live_from
    public = settings.dataset in NAMES and not own_rows and not run.record()["deployed"]
    return public and run.report_shows_users


def nameless_notes(notes: list[str]) -> list[str]:
    """Less those that quote a cell of a user's row."""
    return [note for note in notes if not any(words in note for words in QUOTING_NOTES)]


def nameless_settings(values: dict[str, Any]) -> dict[str, Any]:
    """A query may pick users by their ids."""
    return values | {"query": "(see run.json)"} if values.get("query") else values


def clients_are_users(run: RunFolder, shards: list[Shard]) -> bool:
    """As when --client-column names the user column."""
    names = run.record().get("client_names") or []
    return any(list(shard.users) == [name] for name, shard in zip(names, shards, strict=False))


def protection(settings: Settings, privacy: dict[str, Any] | None) -> str:
    """Two sentences: what was protected, and what was not."""
    if privacy:
        protected = (
            f"the model is differentially private for each user, at epsilon "
            f"{privacy['epsilon']:.3g} and delta {privacy['delta']:g}"
        )
        exposed = "this page's errors and figures of the data are outside that guarantee"
        against_server = privacy["epsilon_against_server"]
        if f"{against_server:.3g}" == f"{privacy['epsilon']:.3g}":
            protected += ", against the server too"
        else:
            exposed += f", and against the server epsilon is {against_server:.3g}"
    elif settings.secure:
        protected = "uploads were masked, so the server saw only their totals"
        exposed = "no noise was added, so the totals and the model can say something of one person"
        if settings.clients == 2:
            exposed += ", and with two members the masks hide nothing from the partner"
    else:
        protected = "each member sent sums and updates, and kept its rows and its users' ids"
        exposed = (
            "uploads were plain and had no noise, so the server could read each one, and from it "
            "what that member's users did"
        )
    if settings.hides_rare:
        protected += f"; an item that under {settings.min_users} people have stayed at its member"
    return f"Protected: {protected}. Not protected: {exposed}."
