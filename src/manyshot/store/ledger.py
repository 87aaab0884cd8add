"""What each job has spent, or may have."""

from manyshot.store.database import Store


class Ledger:
    def __init__(self, store: Store, job: str, recipe: str) -> None:
        self._store = store
        self._job = job
        self._recipe = recipe

    def commit(self, dollars: float, cap: float | None) -> int | None:
        """Enter a worst case and return its ticket, or None if it would pass the job's cap."""
        with self._store.writing() as connection:
            if cap is not None and self.job_total() + dollars > cap:
                return None
            return connection.execute(
                "INSERT INTO ledger (job, recipe, dollars) VALUES (?, ?, ?)",
                (self._job, self._recipe, dollars),
            ).lastrowid

    def settle(self, ticket: int, dollars: float) -> None:
        with self._store.writing() as connection:
            connection.execute(
                "UPDATE ledger SET dollars = ?, settled = 1 WHERE id = ?", (dollars, ticket)
            )

    def job_total(self) -> float:
        """Across all invocations, with whatever is unsettled counted in full."""
        return self._total("job = ?", self._job)

    def recipe_total(self) -> float:
        """What the recipe is known to have cost, in any job."""
        return self._total("recipe = ? AND settled", self._recipe)

    def _total(self, condition: str, value: str) -> float:
        with self._store.reading() as connection:
            query = f"SELECT total(dollars) FROM ledger WHERE {condition}"
            return float(connection.execute(query, (value,)).fetchone()[0])
