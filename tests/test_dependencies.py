"""The pip that Python 3.11 brings cannot resolve a range of ours that is wider than Flower's."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import fedrec
from fedrec.store.run import RunFolder
from tests.support import PROJECT, cli


def bounds(requirement):
    ends = {each.operator: Version(each.version) for each in requirement.specifier}
    pinned = ends.get("==")
    return ends.get(">=", pinned or Version("0")), ends.get("<", pinned or Version("9999"))


def test_our_ranges_lie_within_flowers():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    ours = {each.name: each for each in map(Requirement, project["dependencies"])}
    shared = [each for each in map(Requirement, requires("flwr")) if each.name in ours]
    assert {"fastapi", "uvicorn", "numpy"} <= {each.name for each in shared}
    for theirs in shared:
        (low, high), (their_low, their_high) = bounds(ours[theirs.name]), bounds(theirs)
        assert their_low <= low and high <= their_high, f"{ours[theirs.name]} against {theirs}"


def test_the_serving_install_is_a_part_of_the_whole():
    whole, light = (
        tomllib.loads((PROJECT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "serving")
    )
    assert set(light["dependencies"]) < set(whole["dependencies"])
    assert light["requires-python"] == whole["requires-python"] and light["name"] != whole["name"]


def test_the_release_has_one_version(sample_run):
    version = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["version"]
    assert fedrec.__version__ == RunFolder(sample_run).record()["versions"]["fedrec"] == version
    assert cli("fedrec", "--version").out.split()[-1] == version
    assert re.search("^## (.*)", (PROJECT / "CHANGELOG.md").read_text(), re.M)[1] == version


@pytest.mark.parametrize("name", ["server", "clients"])
def test_a_users_file_that_hides_a_package_is_named(name):
    Path(f"{name}.py").write_text("")
    Path("mine.py").write_text("import experiments")
    done = subprocess.run([sys.executable, "mine.py"], capture_output=True, text=True)
    assert f"{name}.py hides" in done.stderr.splitlines()[-1]
