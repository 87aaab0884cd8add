"""What is kept of each paid job: its record, which a resumed run follows, and its ledger."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from manyshot.core.items import Question
from manyshot.core.task import Labels
from manyshot.store.database import DAMAGE, Store, dump, load

Keys = list[str]
"""Items, by their content."""
Way = Literal["as given", "undecided", "collages", "packed"]
"""How a team asks: as the options say, in collages, or singly with the examples in grids."""


class Stored(BaseModel):
    """JSON in the store. A row that does not have its shape is damaged."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Sizing(Stored):
    """How a prompt was sized to its model's limits."""

    shots: NonNegativeInt
    grid: Annotated[str, Field(pattern=r"^\dx\d$")] | None = None
    mixed: bool = False
    """Whether a grid of examples may hold several classes."""
    batch_size: PositiveInt | None = None
    """The most queries in a request, where a limit has lowered that or changed the packing."""
    limits: list[int | None] = []
    """Those of the model's profile at the time."""


class Split(Stored):
    """Which labelled images a model is offered as examples, and which are held out."""

    basis: str
    """Stands for the settings that it was made under."""
    offered: Keys
    held_out: Keys
    tested: dict[str, PositiveInt] = {}
    """By recipe: how many of them a team asked about, before its test was clear."""


class UncutPrompt(Stored):
    """A prompt that the server was proven to read whole."""

    extent: tuple[int, int, int]
    """Its pictures, their pixels, and its characters."""
    tokens: int
    """As the server counted them."""
    share_read: float
    """That count, as a share of our estimate."""


@dataclass(frozen=True)
class Slot:
    """One place in a request: a query, or a spot check."""

    key: str
    question: Question | None
    is_check: bool = False
    expected: Labels | None = None
    """A spot check's right answer. None stands for what the model said of that image before."""


class UnconfirmedReply(Stored):
    """A reply whose run stopped before the test for a cut, or spot checks, could vouch for it."""

    recipe: str
    slots: list[Slot]
    text: str
    is_cut_off: bool
    untested_tokens: PositiveInt | None = None
    """What the server counted for the request, if that has yet to be tested for a cut."""


class Tuned(Stored):
    """What `--tune` found, and the options that it changed."""

    finding: str
    changes: dict[str, PositiveInt | str]


class JobRecord(Stored):
    """Everything that was decided for a paid job, so that no later run has to decide it again.

    A job fills in the parts that apply to it. Its open batch jobs name it, in their own table.
    """

    version: Literal[1] = 1

    # The labelled images.
    bursts: list[Keys] | None = None
    split: Split | None = None
    tuning: Tuned | None = None

    # The prompt.
    context: Keys = []
    shown: list[Keys] = []
    """The examples, in rounds of one shot."""
    sizing: Sizing | None = None
    prompts: list[str] = []
    """The key of the present prompt, and then those that it replaced, whose answers stand."""

    # The server.
    served: str = ""
    """The model that answers, by the server's account."""
    uncut: list[UncutPrompt] = []
    unconfirmed: list[UnconfirmedReply] = []

    # A team's second model.
    ways: dict[str, Way] = {}
    """By the recipe of the prompt as given."""
    rounds: list[Keys] = []
    shortlists: list[tuple[list[str], Keys]] = []
    """Each request's classes, and its images."""


class Job:
    """One job's record in the store. `key` stands for what the user asked for."""

    def __init__(self, store: Store, key: str) -> None:
        self.store, self.key = store, key

    def read(self) -> JobRecord:
        """A new job's record is empty. So is a damaged one, to be worked out again."""
        with self.store.reading() as connection:
            query = "SELECT CAST(record AS BLOB) FROM jobs WHERE key = ?"
            row = connection.execute(query, (self.key,)).fetchone()
        try:
            return load(JobRecord, row[0]) if row else JobRecord()
        except DAMAGE:
            with self.store.writing() as connection:
                connection.execute("DELETE FROM jobs WHERE key = ?", (self.key,))
            self.store.report_damage("record of a job", "which is worked out again")
            return JobRecord()

    @contextmanager
    def editing(self) -> Iterator[JobRecord]:
        """The record, to change in place. No other run can change it meanwhile."""
        with self.store.writing() as connection:
            before = dump(record := self.read())
            yield record
            if (after := dump(record)) != before:
                connection.execute(
                    "INSERT INTO jobs (key, record) VALUES (?, ?)"
                    " ON CONFLICT DO UPDATE SET record = excluded.record",
                    (self.key, after),
                )

    def update(self, **parts: Any) -> None:
        with self.editing() as record:
            for name, value in parts.items():
                setattr(record, name, value)

    def note_served(self, model: str, recipe: str) -> None:
        """Record who answers, where other jobs that share the recipe's answers will find it."""
        with self.store.writing() as connection:
            self.update(served=model)
            connection.execute("UPDATE jobs SET recipe = ? WHERE key = ?", (recipe, self.key))


def served_for(store: Store, recipe: str) -> str:
    """The model that last answered under a recipe, in whichever job."""
    with store.reading() as connection:
        query = "SELECT key FROM jobs WHERE recipe = ? ORDER BY rowid DESC"
        row = connection.execute(query, (recipe,)).fetchone()
    return Job(store, row[0]).read().served if row else ""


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
