"""The model that is being served, and the move to a newly trained one."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from fedrec.errors import FedrecError, NotFound
from fedrec.serving.arms import Arms, Counts
from fedrec.serving.recommender import Recommender
from fedrec.store import forgetting, lineage
from fedrec.store.run import RunFolder

log = logging.getLogger("fedrec")
POLL_SECONDS = 0.5


def loaded(path: Path, arms: Arms | None = None) -> Recommender:
    """With every file read and every kernel compiled, so that no request waits for either."""
    recommender = Recommender(path)
    trained, members = recommender.trained, recommender.members
    members.catch_up()
    for member in members.require_any():
        rankers = member.rankers
        _ = (
            member.items(),
            member.trained_events,
            [rankers[rankers.chosen(n, path)] for n in arms.names] if arms else (),
        )
        for user in member.users.shard.users[:1]:
            for ranker in rankers.names if member is members.largest else [rankers.default]:
                for each in recommender.recommend(user, n=1, ranker=ranker)["items"]:
                    if member is members.largest:
                        with suppress(NotFound):  # they may be forgotten at any moment
                            recommender.explain(user, each["item"], ranker=ranker, end_user=True)
    if trained.run.stamp() != trained.stamp:
        raise FedrecError(f"{path} changed while it was read. Try again.")
    forgetting.clear_forgotten(trained.run)
    return recommender


class Service:
    """A request takes `current` once and keeps to it, so it never mixes two models."""

    def __init__(self, path: Path, arms: Arms | None = None) -> None:
        self.path, self.arms, self.counts = path, arms, Counts(arms)
        self.current, self.loads = loaded(path, arms), 1
        self._stopping, self._complaint = threading.Event(), ""
        self._watcher = threading.Thread(target=self._watch, name="reload", daemon=True)

    def __enter__(self) -> "Service":
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._watcher.join()
        self.counts.flush(self.current.members)

    def arm_of(self, user: str) -> str | None:
        return self.arms.of(user) if self.arms else None

    def _watch(self) -> None:
        while not self._stopping.wait(POLL_SECONDS):
            try:
                self.counts.flush(self.current.members)
                self.refresh()
            except (FedrecError, OSError) as error:
                if str(error) != self._complaint:
                    log.warning("Still serving the earlier model: %s", error)
                self._complaint = str(error)

    def refresh(self) -> None:
        earlier, later = self.current.trained, RunFolder(self.path.resolve())
        if later.stamp() == earlier.stamp:
            return
        later.read("metrics")  # it has finished
        if earlier.run.has("run") and later.settings().feedback == earlier.settings.feedback:
            # A run that was trained with --init-from or --live-from shares the live data already.
            lineage.follow(earlier.run, later)
        self.current, self.loads = loaded(self.path, self.arms), self.loads + 1
        log.info("Moved to the newly trained model.")
