"""What each job has spent, or may have."""

from manyshot.store.database import Store


class Ledger:
    """One job's entries, each a worst case until it is settled."""

    def __init__(self, store: Store, job: str) -> None:
        self._store = store
        self._job = job

    def commit(self, dollars: float, cap: float | None) -> int | None:
        """Enter a worst case and return its ticket, or None if it would pass the job's cap."""
        with self._store.writing() as connection:
            if cap is not None and self.job_total() + dollars > cap:
                return None
            return connection.execute(
                "INSERT INTO ledger (job, dollars) VALUES (?, ?)",
                (self._job, dollars),
            ).lastrowid

    def settle(self, ticket: int, dollars: float) -> None:
        with self._store.writing() as connection:
            connection.execute(
                "UPDATE ledger SET dollars = ?, settled = 1 WHERE id = ?", (dollars, ticket)
            )

    def job_total(self) -> float:
        """Across all invocations, with whatever is unsettled counted in full."""
        with self._store.reading() as connection:
            query = "SELECT total(dollars) FROM ledger WHERE job = ?"
            return float(connection.execute(query, (self._job,)).fetchone()[0])
