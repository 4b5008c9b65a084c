"""The rows of an SQL query, as text. They then go the way of any file's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedrec.data.readers.files import File
from fedrec.errors import FedrecError
from fedrec.settings.addresses import with_password, without_password

BATCH_ROWS = 100_000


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

        try:
            url = make_url(with_password(self.address))
        except (exc.ArgumentError, ValueError):
            url = None
        if url is None or "@" in (url.host or ""):
            raise FedrecError(
                f"{self} is not a database's URL. Give one such as sqlite:///shop.db or "
                "postgresql://user:password@host/shop, with an @ in the password as %40."
            )
        if url.drivername in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() != "sqlite":
            return url
        if not (file := Path(url.database or "")).is_file():  # SQLite would make an empty one
            raise FedrecError(f"{self}: {file} does not exist. A full path takes four slashes.")
        return url.set(database=file.absolute().as_uri(), query={"mode": "ro", "uri": "true"})

    def rows(self, query: str | None) -> pa.Table:
        """Nothing is committed, so a query that writes has no lasting effect."""
        from sqlalchemy import NullPool, create_engine, exc

        if not query:
            raise FedrecError(f"{self} is a database. Give --query, as 'SELECT * FROM orders'.")
        url = self._url()
        try:
            with create_engine(url, poolclass=NullPool).connect() as connection:
                result = connection.exec_driver_sql(
                    query, execution_options={"no_parameters": True}
                )
                names = list(result.keys())
                chunks: list[list[pa.Array]] = [[] for _ in names]
                for batch in result.partitions(BATCH_ROWS):
                    for parts, cells in zip(chunks, zip(*batch, strict=True), strict=True):
                        parts.append(
                            pa.array([None if c is None else str(c) for c in cells], pa.string())
                        )
        except (exc.SQLAlchemyError, ImportError, ValueError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())[:400]
            cause = cause.replace(url.password, "***") if url.password else cause
            raise FedrecError(
                f"{self} could not be read: {cause}. Check the URL and --query."
            ) from None
        return pa.table([pa.chunked_array(parts, pa.string()) for parts in chunks], names)
