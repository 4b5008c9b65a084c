"""A list of the members' files, such as `north=a.csv,south=b.csv`."""

import re
from pathlib import Path

from fedrec.errors import FedrecError


def name_and_path(entry: str) -> tuple[str | None, str]:
    """A path that exists is a path, though it may hold an equals sign."""
    named = re.fullmatch("([^=:]+)=(.+)", entry)
    if not named or Path(entry).exists() or entry.startswith(("/", ".")):
        return None, entry
    return named[1].strip(), named[2]


def _stems(paths: list[str]) -> list[str]:
    """Each file's name, with as many of its folders as it takes to tell the files apart."""
    parts = [(*Path(path).parts[:-1], Path(path).name.split(".")[0]) for path in paths]
    for depth in range(1, max(map(len, parts), default=0) + 1):
        if len(set(names := ["/".join(part[-depth:]) for part in parts])) == len(paths):
            return names
    return [Path(path).name for path in paths]


def member_files(text: str) -> dict[str, str]:
    """Each member's file, by its name. Without `name=`, that is the file's stem."""
    entries = [name_and_path(entry) for entry in text.split(",")]
    stems = iter(_stems([path for name, path in entries if not name]))
    files: dict[str, str] = {}
    for given, path in entries:
        if (name := given or next(stems)) in files or not name:
            raise FedrecError(f"{path} needs a member's name of its own. Give it as NAME={path}.")
        files[name] = path
    return files


def by_member(
    text: str | None, names: list[str], flag: str, everyone: bool = False
) -> list[str | None]:
    """Each member's file: by `name=`, by the files' own names, or else in the members' order."""
    if not text:
        return [None] * len(names)
    entries = [name_and_path(entry) for entry in text.split(",")]
    files = {name or Path(path).name.split(".")[0]: path for name, path in entries}
    is_whole = len(entries) == len(names)
    if len(files) == len(entries) and files.keys() <= set(names) and (is_whole or not everyone):
        return [files.get(name) for name in names]
    if any(name for name, _ in entries) or not is_whole:
        how = "each" if everyone else "some"
        raise FedrecError(f"{flag} must name {how} of {', '.join(names)} once, as NAME=FILE.")
    return [path for _, path in entries]
