"""Real SIGKILLs at seeded moments: each comes at the n-th call that changes a file."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import assert_same_model, metrics, shell, train

# One parent pays for the imports, and forks a child for each attempt.
SCRIPT = """
import itertools, json, os, random, signal, sys
from pathlib import Path
import dp_accounting, fedrec.data.items
from experiments.driver import train_quietly

def attempt(moment):
    calls = itertools.count()
    def fatal(function):
        def call(*arguments, **options):
            if next(calls) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)
        return call
    os.fsync, os.replace, os.unlink = map(fatal, (os.fsync, os.replace, os.unlink))
    train_quietly(Path("killed"), json.loads(sys.argv[1]))
    os._exit(0)

chance, released = random.Random(0), set()
for _ in range(20):
    moment = chance.randrange(int(sys.argv[2]))
    child = os.fork() or attempt(moment)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    released |= {(str(p), p.read_bytes()) for p in Path("killed").glob("clients/*/releases/*.npz")}
assert len(released) == len(dict(released)), "a release was made twice"
"""


@pytest.mark.parametrize(
    ("settings", "latest"),
    [
        ({"rounds": 30}, 45),
        ({"strategy": "bayes", "factors": 4, "rounds": 60}, 24),
        ({"epsilon": 2}, 22),
    ],
)
def test_twenty_kills_change_nothing(ratings_file, settings, latest):
    straight = train("straight", ratings_file, **settings)
    given = json.dumps(settings | {"dataset": str(ratings_file), "clients": 3})
    done = shell("python", "-c", SCRIPT, given, latest)
    assert done.returncode == 0, done.stderr
    assert "history" in np.load("killed/server/checkpoint.npz")
    run = train("killed", ratings_file, **settings)
    if "epsilon" in settings:
        assert metrics(run)["privacy"]["epsilon"] <= 2
        assert (
            len(list(Path(run).glob("clients/0/releases/*.npz")))
            == len(metrics(run)["rounds"])
            == 10
        )
    else:
        assert_same_model(run, straight)
        assert metrics(run)["rmse"] == metrics(straight)["rmse"]
