"""What lies with a provider: the batch jobs that are open, and the uploads that they cite."""

from typing import Literal

from pydantic import Field

from manyshot.core.errors import StoreError
from manyshot.store.database import DAMAGE, Store, dump, load
from manyshot.store.job_records import Slot, Stored


class BatchRequest(Stored):
    """One request of a batch job."""

    slots: list[Slot]
    ticket: tuple[int | None, float, float, float]
    """Its worst case in the ledger: the entry, the dollars, the discount and the margin."""

    @property
    def keys(self) -> list[str]:
        """Those of its queries."""
        return [slot.key for slot in self.slots if not slot.is_check]


class BatchJob(Stored):
    """A batch job, from just before it is submitted until it has been collected."""

    version: Literal[1] = 1
    tag: str
    """Our name for it, by which it is found if a crash loses the provider's `id`."""
    id: str | None = None
    since: float
    recipe: str
    job: str | None = None
    """The key of the job that it is for. None if what it asks was not recorded."""
    description: str = ""
    """What it asks, in words that let a person tell which command began it."""
    requests: dict[str, BatchRequest]
    closely_checked: bool = False
    """Whether it has the extra spot checks with which a run opens."""
    stopped: list[str] = Field(default_factory=list)
    """The keys of the other jobs that have been stopped once on its account."""

    @property
    def keys(self) -> set[str]:
        return {key for request in self.requests.values() for key in request.keys}


class BatchJobTable:
    """The store's open batch jobs."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def of(self, recipe: str) -> list[BatchJob]:
        return self._read("recipe = ?", recipe)

    def others(self) -> list[BatchJob]:
        """Those that no plan of this run will collect."""
        with self._store.reading() as connection:
            rows = connection.execute("SELECT DISTINCT recipe FROM batch_jobs").fetchall()
        recipes = sorted({recipe for (recipe,) in rows} - self._store.recipes_in_use)
        return [batch for recipe in recipes for batch in self.of(recipe)]

    def has_one_for(self, job: str, recipe: str) -> bool:
        query = "SELECT 1 FROM batch_jobs WHERE job = ? OR recipe = ?"
        with self._store.reading() as connection:
            return bool(connection.execute(query, (job, recipe)).fetchone())

    def put(self, batch: BatchJob) -> None:
        with self._store.writing() as connection:
            row = (batch.tag, batch.recipe, batch.job, dump(batch))
            connection.execute("INSERT OR REPLACE INTO batch_jobs VALUES (?, ?, ?, ?)", row)

    def delete(self, tag: str) -> None:
        with self._store.writing() as connection:
            connection.execute("DELETE FROM batch_jobs WHERE tag = ?", (tag,))

    def note_stopped(self, tag: str, job: str) -> None:
        with self._store.writing():
            for batch in self._read("tag = ?", tag):
                batch.stopped.append(job)
                self.put(batch)

    def hand_over(self, tag: str, job: str, recipe: str) -> None:
        """Make it this job's, with its uploads, unless another run has collected it meanwhile."""
        with self._store.writing() as connection:
            for batch in self._read("tag = ?", tag):
                query = "UPDATE uploads SET recipe = ? WHERE recipe = ?"
                connection.execute(query, (recipe, batch.recipe))
                batch.job, batch.recipe = job, recipe
                self.put(batch)

    def _read(self, condition: str, value: str) -> list[BatchJob]:
        query = f"SELECT rowid, CAST(record AS BLOB) FROM batch_jobs WHERE {condition} ORDER BY 1"
        with self._store.reading() as connection:
            rows = connection.execute(query, (value,)).fetchall()
        batches = []
        for rowid, record in rows:
            try:
                batches.append(load(BatchJob, record))
            except DAMAGE:
                with self._store.writing() as connection:
                    connection.execute("DELETE FROM batch_jobs WHERE rowid = ?", (rowid,))
                raise StoreError(
                    f"The store in {self._store.folder} had a damaged record of an open batch "
                    "job, which cannot be collected; running again pays for its requests anew."
                ) from None
        return batches


class Uploads:
    """The examples that one recipe's batch jobs cite."""

    def __init__(self, store: Store, recipe: str) -> None:
        self._store, self._recipe = store, recipe

    def handles(self) -> list[str]:
        query = "SELECT handle FROM uploads WHERE recipe = ?"
        with self._store.reading() as connection:
            return [handle for (handle,) in connection.execute(query, (self._recipe,))]

    def made_after(self, time: float) -> dict[str, str]:
        """Handles, by the keys of their pictures."""
        query = "SELECT picture, handle FROM uploads WHERE recipe = ? AND time > ?"
        with self._store.reading() as connection:
            return dict(connection.execute(query, (self._recipe, time)))

    def add(self, handle: str, picture: str, time: float) -> None:
        with self._store.writing() as connection:
            row = (self._recipe, handle, picture, time)
            connection.execute("INSERT OR REPLACE INTO uploads VALUES (?, ?, ?, ?)", row)

    def delete(self, handle: str) -> None:
        with self._store.writing() as connection:
            query = "DELETE FROM uploads WHERE recipe = ? AND handle = ?"
            connection.execute(query, (self._recipe, handle))
