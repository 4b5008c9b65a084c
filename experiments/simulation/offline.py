"""The settings that keep Flower and Ray from calling out."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedrec.data.download import cache_folder
from fedrec.deployment.processes import QUIET


def offline_variables(home: Path) -> dict[str, str]:
    """Ray asks the cloud metadata addresses at start unless this file is in the home folder."""
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    places = {"HOME": home, "FLWR_HOME": home / "flwr", "FEDREC_CACHE": cache_folder()}
    return QUIET | {name: str(path) for name, path in places.items()}


@contextmanager
def offline() -> Iterator[None]:
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(offline_variables(Path(home)))
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
