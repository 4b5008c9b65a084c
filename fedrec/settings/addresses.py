"""A database's address, which settings hold without its password."""

import hashlib
import os
import re


def is_database(text: object) -> bool:
    return bool(re.match(r"[A-Za-z][\w+-]+:/", str(text)))


def _variable(address: str) -> str:
    return f"FEDREC_DATABASE_{hashlib.sha256(address.encode()).hexdigest()[:16]}"


def without_password(text: str) -> str:
    """The whole address goes into this process's environment, where its workers find it too."""
    if not is_database(text) or text.startswith("sqlite"):
        return text
    bare = re.sub(r"(?i)(?<=[?&])[^=&]*(password|pwd|odbc_connect)=[^&]*&?", "", text).rstrip("?&")
    bare = re.sub(r"^([^:]+:/+[^:/]*):.*@", r"\1@", bare, flags=re.DOTALL)
    if bare != text:
        os.environ[_variable(bare)] = text
    return bare


def with_password(address: str) -> str:
    return os.environ.get(_variable(address), address)
