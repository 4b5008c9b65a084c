"""Copying a run, or a folder of runs, while it is served."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from fedrec.errors import FedrecError, WriteFailed
from fedrec.store.connections import BUSY_SECONDS
from fedrec.store.live import FILE

MARK = ".backup"
LEFT_OUT = (f"{FILE}-wal", f"{FILE}-shm", ".lock", ".partial")
# Copied after all else, so that they are no older than the runs: a run may have taken in an event,
# or spent a budget, that an earlier copy would lack.
LAST = (FILE, "ledger.json")


def _copy_store(source: Path, target: Path) -> None:
    """From one snapshot. SQLite's own backup starts again at each write, and so may never end."""
    target.touch(0o600)
    with closing(
        sqlite3.connect(f"{source.absolute().as_uri()}?mode=rw", BUSY_SECONDS, uri=True)
    ) as live:
        live.execute("VACUUM INTO ?", [str(target)])
    with closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA journal_mode=WAL")


def _copy_folder(folder: Path, target: Path, root: Path, later: list[tuple[Path, Path]]) -> None:
    """A link within `root` stays a link. Of any other, what it leads to is copied."""
    target.mkdir()
    shutil.copymode(folder, target)
    for path in sorted(folder.iterdir()):
        with suppress(FileNotFoundError):  # it was replaced or pruned just now
            if path.is_symlink():
                aim = Path(os.path.normpath(folder / os.readlink(path)))
                if aim.is_relative_to(root):
                    (target / path.name).symlink_to(os.path.relpath(aim, folder))
                    continue
                if not path.exists():
                    raise FedrecError(f"{path} leads to {aim}, which is not there. Bring it back.")
            if path.is_dir():
                real = path.resolve()
                _copy_folder(real, target / path.name, real if path.is_symlink() else root, later)
            elif path.name in LAST:
                later.append((path, target / path.name))
            elif path.is_file() and not path.name.endswith(LEFT_OUT):
                shutil.copy2(path, target / path.name)


def back_up(source: Path, out: Path) -> None:
    """`out` appears only once it is whole."""
    root, partial = source.resolve(), out.with_name(f".{out.name}.partial")
    if not root.is_dir():
        raise FedrecError(
            f"{source} is no folder. Name a run, its link, or a folder that has them."
        )
    if os.path.lexists(out) or out.resolve().is_relative_to(root):
        raise FedrecError(f"{out} exists, or lies within {source}. Name a new folder elsewhere.")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        later: list[tuple[Path, Path]] = []
        _copy_folder(root, partial, root, later)
        for path, target in later:
            (_copy_store if path.name == FILE else shutil.copy2)(path, target)
        (partial / MARK).touch()
        os.sync()
        partial.rename(out)
    except (OSError, sqlite3.Error) as error:
        raise WriteFailed(f"No backup was made of {source}: {error}.") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def is_backup(run: Path, link: Path) -> bool:
    """Unless the link lies in the backup too, which was then restored where it is."""
    folder = run.resolve()
    marked = (each for each in (folder, *folder.parents) if (each / MARK).exists())
    return any(not link.parent.resolve().is_relative_to(each) for each in marked)


def restore(backup: Path, run: Path) -> None:
    """As a copy, so that the backup stays one."""
    back_up(backup, run)
    (run / MARK).unlink()
