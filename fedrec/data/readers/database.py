"""The rows of an SQL query, as text. They then go the way of any file's."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedrec.data.readers.files import File
from fedrec.data.readers.read_only import stream
from fedrec.errors import FedrecError
from fedrec.settings.addresses import is_cut, with_password, without_password

BATCH_ROWS = 100_000
URL_VARIABLE, PASSWORD_VARIABLE = "FEDREC_DATABASE_URL", "FEDREC_DATABASE_PASSWORD"


@dataclass(frozen=True)
class Database(File):
    address: str = ""

    @classmethod
    def at(cls, address: str) -> "Database":
        return cls(Path("database"), address=without_password(address))

    def __str__(self) -> str:
        return self.address

    def _url(self) -> Any:
        from sqlalchemy import exc, make_url

        whole = with_password(self.address)
        if is_cut(whole) and not (whole := os.environ.get(URL_VARIABLE, "")):
            raise FedrecError(
                f"{self} was stored without what may be secret. Give the URL again, or put it in "
                f"{URL_VARIABLE}."
            )
        try:
            url = make_url(whole)
        except (exc.ArgumentError, ValueError):
            url = None
        if url is None or _has_stray_at(url):
            raise FedrecError(
                f"{self} is not a database's URL. Give one such as sqlite:///shop.db or "
                "postgresql://user:password@host/shop, with an @ in the password as %40."
            )
        if url.username and not url.password and PASSWORD_VARIABLE in os.environ:
            url = url.set(password=os.environ[PASSWORD_VARIABLE])
        # Other drivers of PostgreSQL would run several statements as one query.
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() != "sqlite":
            return url
        if not (file := Path(url.database or "")).is_file():  # SQLite would make an empty one
            raise FedrecError(f"{self} does not exist. A full path takes four slashes.")
        return url.set(database=file.absolute().as_uri(), query={"mode": "ro", "uri": "true"})

    def _connect(self, url: Any) -> Any:
        from sqlalchemy import NullPool, create_engine

        try:
            return create_engine(url, poolclass=NullPool).connect()
        except Exception as error:  # a driver may raise anything for an option that it lacks
            cause = _cause(error, url)
            if is_cut(self.address):
                cause = f"{type(error).__name__}, whose text might quote a password"
            raise FedrecError(f"{self} could not be read: {cause}. Check the URL.") from None

    def rows(self, query: str | None) -> pa.Table:
        from sqlalchemy import exc

        if not query:
            raise FedrecError(f"{self} is a database. Give --query, as 'SELECT * FROM orders'.")
        url = self._url()
        try:
            with self._connect(url) as connection, stream(connection, query) as result:
                return _as_text(result)
        except (exc.SQLAlchemyError, ValueError) as error:
            raise FedrecError(
                f"{self} could not be read: {_cause(error, url)}. "
                "Check --query: it must be one SELECT, and cannot write."
            ) from None


def _has_stray_at(url: Any) -> bool:
    """A piece of the password would then be looked up as the host."""
    if url.get_backend_name() == "sqlite":
        return False
    swallowed_options = re.match(r"\d+[/?;].*=", url.password or "")
    return "@" in f"{url.host}{url.database}" or bool(swallowed_options)


def _cause(error: Exception, url: Any) -> str:
    cause = str(getattr(error, "orig", error))
    if url.password:
        cause = cause.replace(url.password, "***")
    return " ".join(cause.split())[:400]


def _as_text(result: Any) -> pa.Table:
    names = list(result.keys())
    chunks: list[list[pa.Array]] = [[] for _ in names]
    for batch in result.partitions(BATCH_ROWS):
        for parts, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            parts.append(pa.array([None if c is None else str(c) for c in cells], pa.string()))
    return pa.table([pa.chunked_array(parts, pa.string()) for parts in chunks], names)
