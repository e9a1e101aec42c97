"""Looks for the tests' secrets in all that gateways have logged, journalled and audited."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from lab.accounts import PASSWORD

#: Salt's tokens look like any digest, so each one that was handed out is kept.
_salt_tokens: set[str] = set()
SALT_TOKEN = re.compile(r"\b[0-9a-f]{64}\b")
# Each starts with plain text, which is found far faster than one of several alternatives.
SECRETS = [
    re.compile(PASSWORD),
    re.compile(r"lab-(?:(?:database-|client.{1,3}|hook-|url-)secret|refresh-)"),
    re.compile(r"whsec_dGhlIGxhYiBz"),
    re.compile(r"sgk_[0-9a-f]+_[0-9a-f]{64}"),
    re.compile(r"eyJ[\w-]+\.eyJ[\w-]+\."),
    re.compile(r"PRIVATE KEY-----"),
]
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789abcdef", b"0" * 15)


def note_tokens(body: bytes) -> None:
    _salt_tokens.update(map(bytes.decode, re.findall(rb'"token": ?"([0-9a-f]{64})"', body)))


def leaks_in(text: str) -> list[str]:
    """Each secret, with what stands before it."""
    found = [one for secret in SECRETS for one in secret.finditer(text)]
    if b"0" * 64 in text.encode(errors="replace").translate(_DIGITS_AS_ZEROS):
        found += [one for one in SALT_TOKEN.finditer(text) if one[0] in _salt_tokens]
    return [text[max(0, one.start() - 200) : one.end()] for one in found]


def records(folder: Path) -> Iterator[str]:
    """Every event and audit record in the databases below this folder."""
    for pattern, table in (("journal-*.db", "events"), ("saltgate.db", "audit")):
        for file in folder.rglob(pattern):
            with closing(sqlite3.connect(file)) as database:
                # A gateway may have been killed before it made its tables.
                if database.execute(
                    "SELECT 1 FROM sqlite_schema WHERE name = ?", [table]
                ).fetchone():
                    yield from (text for (text,) in database.execute(f"SELECT json FROM {table}"))
