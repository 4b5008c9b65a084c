"""Real SIGKILLs at seeded moments: each comes at the n-th call that changes a file."""

import json
from pathlib import Path

import pytest

from tests.support import assert_same_model, metrics, shell, train

# One parent pays for the imports, and forks a child for each attempt.
SCRIPT = """
import itertools, json, os, random, signal, sys
from pathlib import Path
import dp_accounting, fedrec.data.readers.items
from experiments.simulation.driver import train_quietly

def attempt(run, moment):
    calls = itertools.count()
    def fatal(function):
        def call(*arguments, **options):
            if next(calls) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)
        return call
    os.fsync, os.replace, os.unlink = map(fatal, (os.fsync, os.replace, os.unlink))
    train_quietly(run, json.loads(sys.argv[1]))
    os._exit(0)

chance, released, kills, finished = random.Random(0), set(), 0, 0
while kills < 8:  # an attempt that outlives its moment finishes the run, and another begins
    run, moment = Path(f"killed-{finished}"), chance.randrange(90)
    status = os.waitpid(os.fork() or attempt(run, moment), 0)[1]
    assert status in (0, signal.SIGKILL)
    kills, finished = kills + bool(status), finished + (not status)
    released |= {(str(p), p.read_bytes()) for p in run.glob("clients/*/releases/*.npz")}
assert len(released) == len(dict(released)), "a release was made twice"
"""


@pytest.mark.slow(10)
@pytest.mark.parametrize(
    "settings", [{"rounds": 12}, {"strategy": "bayes", "factors": 4}, {"epsilon": 2}]
)
def test_eight_kills_change_nothing(ratings_file, settings):
    straight = train("straight", ratings_file, **settings)
    given = json.dumps(settings | {"dataset": str(ratings_file), "clients": 3})
    done = shell("python", "-c", SCRIPT, given)
    assert done.returncode == 0, done.stderr
    assert Path("killed-0/server/checkpoint.npz").exists()
    for killed in Path().glob("killed-*"):
        run = train(killed, ratings_file, **settings)
        if "epsilon" in settings:
            assert metrics(run)["privacy"]["epsilon"] <= 2
            releases = list(run.glob("clients/0/releases/*.npz"))
            assert len(releases) == len(metrics(run)["rounds"]) == 6
        else:
            assert_same_model(run, straight)
            assert metrics(run)["rmse"] == metrics(straight)["rmse"]
