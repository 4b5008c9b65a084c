"""The model that is being served, and the move to a newly trained one."""

import logging
import threading
from pathlib import Path

from fedrec.errors import FedrecError
from fedrec.serving.recommender import Recommender
from fedrec.store.run import RunFolder

log = logging.getLogger("fedrec")
POLL_SECONDS = 0.5


def _loaded(path: Path) -> Recommender:
    """With every file read and every kernel compiled, so that no request waits for either."""
    recommender = Recommender(path)
    recommender._require_clients()
    recommender._snapshot.load()
    for user in recommender.users(n=1):
        for ranker in recommender._snapshot.ranker_names:
            for each in recommender.recommend(user, n=1, ranker=ranker)["items"]:
                recommender.explain(user, each["item"], ranker=ranker, end_user=True)
    return recommender


class Service:
    """A request takes `current` once and keeps to it, so it never mixes two models."""

    def __init__(self, path: Path) -> None:
        self.path, self.current, self.loads = path, _loaded(path), 1
        self._stopping, self._complaint = threading.Event(), ""
        self._earlier: Recommender | None = None
        self._watcher = threading.Thread(target=self._watch, name="reload", daemon=True)

    def __enter__(self) -> "Service":
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._watcher.join()

    def _watch(self) -> None:
        while not self._stopping.wait(POLL_SECONDS):
            try:
                self.refresh()
            except (FedrecError, OSError) as error:
                if str(error) != self._complaint:
                    log.warning("Still serving the earlier model: %s", error)
                self._complaint = str(error)

    def refresh(self) -> None:
        if self._earlier:  # writes that were under way during the last move
            self.current._take_over(self._earlier)
            self._earlier = None
        if RunFolder(self.path).stamp() == self.current._snapshot.stamp:
            return
        earlier, newer = self.current, _loaded(self.path)
        if newer._live.path.resolve() != earlier._live.path.resolve():
            newer._take_over(earlier)
            self._earlier = earlier
        self.current, self.loads = newer, self.loads + 1
        log.info("Moved to the newly trained model.")
