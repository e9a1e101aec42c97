"""A gateway's database and journal as seen from outside: their sizes, and counts of rows."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from lab.services import Postgres

KINDS = ("SQLite", "PostgreSQL")


@dataclass(frozen=True)
class Store:
    state_dir: Path
    #: `None` for SQLite.
    server: Postgres | None = None
    database: str = ""

    def count(self, query: str) -> int:
        if self.server:
            return int(self.server.query(query, self.database))
        with closing(sqlite3.connect(self.state_dir / "saltgate.db", 30)) as database:
            return int(database.execute(query).fetchone()[0])

    def history_bytes(self) -> int:
        """Of PostgreSQL, the tables with their indexes, and not its catalogs or its log."""
        if self.server:
            size = "coalesce(sum(pg_total_relation_size(relid)), 0)"
            return self.count(f"SELECT {size} FROM pg_stat_user_tables")
        return self._bytes_of("saltgate.db*")

    def journal_bytes(self) -> int:
        return self._bytes_of("journal-*")

    def _bytes_of(self, pattern: str) -> int:
        return sum(file.stat().st_size for file in self.state_dir.glob(pattern))
