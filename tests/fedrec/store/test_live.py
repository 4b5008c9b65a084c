"""The stores under a full disk, few file descriptors, copies and changing experiments."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from fedrec import FedrecError, Recommender
from fedrec.errors import WriteFailed
from fedrec.retraining.promotion import promote
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Arms, Service
from fedrec.store import batches, live
from fedrec.store.events import Event
from fedrec.store.live_data import LiveData
from tests.support import generated_frame, holds, train

EVENT = {"user": "new", "item": "1", "rating": 4}


@contextmanager
def descriptors(most):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def in_use():
    return len(os.listdir("/proc/self/fd"))


def one_event_each(data, members):
    return {data.store(f"m{n}"): [Event(f"e{n}", f"u{n}", "1", 1, 0)] for n in range(members)}


def test_numbered_clients_take_events_through_one_store():
    table = generated_frame(1500, 40, 100)
    served = Recommender(train("run", table, clients=40, rounds=1, lists="off"))
    with descriptors(in_use() + 20):
        assert served.add([EVENT | {"user": user} for user in table.user.unique()])["stored"] == 40
    assert len(list(Path("run").rglob(live.FILE))) == 1


@pytest.mark.slow(11)
def test_a_thousand_named_members_take_events_with_few_descriptors():
    data = LiveData(Path("live"))
    with descriptors(in_use() + 300):
        assert batches.add_events(data, one_event_each(data, 1000), set()) == 1000
        assert sum(len(store.events()) for store in data.stores()) == 1000


@pytest.mark.parametrize(("failure", "stored"), [(KeyboardInterrupt, 40), (WriteFailed, 0)])
def test_a_batch_for_many_members_is_stored_whole_or_not_at_all(monkeypatch, failure, stored):
    data, put = LiveData(Path("live")), batches.put_events

    def failing(connection, events):
        if events[0][0] == "e35":
            raise failure
        put(connection, events)

    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(batches, "put_events", failing)
        batches.add_events(data, one_event_each(data, 40), set())
    batches.finish_pending(data)
    assert sum(len(store.events()) for store in data.stores()) == stored


def test_too_many_open_files_are_named_as_that(own_run):
    Recommender(own_run).add([EVENT])
    store = LiveData(own_run / "live").store("")
    with ExitStack() as stack, descriptors(in_use() + 10):
        with pytest.raises(OSError, match="Too many"):
            while True:
                stack.enter_context(open(os.devnull))
        for attempt in (store.events, lambda: store.forget("new")):
            with pytest.raises(FedrecError, match="too many open files"):
                attempt()
    assert len(store.events()) == 1


def test_on_a_full_disk_writes_name_the_cause_and_reads_go_on(own_run):
    (disk := Path("disk")).mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", disk]).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        run = shutil.copytree(own_run, disk / "run")
        script = f"import fedrec; fedrec.Recommender({str(run)!r}).add([{EVENT}])"
        subprocess.run([sys.executable, "-c", script], check=True)
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(2**24))
        served = Recommender(run)
        with pytest.raises(WriteFailed, match="the disk is full"):
            served.add([EVENT | {"item": "2"}])
        assert len(served.export("new")["history"]) == 1
        (disk / "filler").unlink()
        assert served.add([EVENT | {"item": "2"}])["stored"] == 1
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_copy_of_an_id_in_a_free_page_is_overwritten():
    store = LiveData(Path("live")).store("")
    with store.transaction() as connection:
        live.put_events(connection, [Event(str(n), "secret!", "1", 1, 0) for n in range(500)])
    with store.transaction() as connection:
        connection.execute("PRAGMA secure_delete=OFF")
        connection.execute("DELETE FROM events WHERE number > 1")
    store.forget("secret!")
    assert not holds("live", "secret!")


def serve(run, arms, rounds):
    """Every user is asked for so often, and every other list is clicked."""
    service = Service(Path(run), arms and Arms(arms))
    with TestClient(create_app(service), base_url="http://localhost") as http:
        for user in (f"person-{n}" for n in range(1, 21)):
            shown = [http.get(f"/v1/users/{user}/recommendations").json() for _ in range(rounds)]
            clicks = [EVENT | {"user": user, "list_id": each["list_id"]} for each in shown[::2]]
            http.post("/v1/events", json=clicks if arms else []).raise_for_status()


def test_a_result_counts_only_the_lists_of_its_own_experiment_and_a_copy_adds_none(own_run):
    serve(own_run, None, 3)
    serve(own_run, "blend=50,alone=50", 2)
    found = Recommender(own_run).results()
    assert [arm["rate"] for arm in found["arms"]] == [0.5, 0.5]
    assert (found["experiment"], found["other_experiments"]) == ("alone=50,blend=50", ["none"])
    assert [arm["lists"] for arm in Recommender(own_run).results("none")["arms"]] == [60]
    promote(own_run, Path("link"))
    subprocess.run(["cp", "-rL", own_run, "copy"], check=True)
    promote(Path("copy"), Path("link"), force=True)
    assert Recommender("link").results("blend=1,alone=1") == found
