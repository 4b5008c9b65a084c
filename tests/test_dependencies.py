"""The pip that Python 3.11 brings cannot resolve a range of ours that is wider than Flower's."""

import tomllib
from importlib.metadata import requires

from packaging.requirements import Requirement
from packaging.version import Version

from tests.support import PROJECT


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
    assert all(
        light[key] == whole[key] for key in ("name", "version", "scripts", "requires-python")
    )
