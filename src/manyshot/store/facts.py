"""What has been learned of a server or of this machine, and holds for every job."""

from typing import ClassVar, Self

from pydantic import Field, PositiveInt

from manyshot.store.database import DAMAGE, Store, dump, load
from manyshot.store.job_records import Stored, UncutPrompt


class Fact(Stored):
    """A row of the `facts` table. A damaged one is dropped, to be learned again."""

    kind: ClassVar[str]

    @classmethod
    def read(cls, store: Store, key: str) -> Self | None:
        where, values = "FROM facts WHERE kind = ? AND key = ?", (cls.kind, key)
        with store.reading() as connection:
            row = connection.execute(f"SELECT CAST(value AS BLOB) {where}", values).fetchone()
        try:
            return load(cls, row[0]) if row else None
        except DAMAGE:
            with store.writing() as connection:
                connection.execute(f"DELETE {where}", values)
            store.report_damage("note", "which is worked out again")
            return None

    def save(self, store: Store, key: str) -> None:
        with store.writing() as connection:
            row = (self.kind, key, dump(self))
            connection.execute("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", row)


class ShownLimits(Fact):
    """The limits that a model's server has stated."""

    kind = "limits"
    stated: dict[str, PositiveInt] = Field(default_factory=dict)
    server: str | None = None
    cuts: bool = False
    time: float = 0


class ImageTokens(Fact):
    """What a model's server counted for a picture of some size."""

    kind = "tokens"
    tokens: float
    width: PositiveInt
    height: PositiveInt
    exact_at: float = 0
    """When it was measured exactly, or 0 if only roughly."""


class UncutPrompts(Fact):
    """The latest prompts that a model's server was proven to read whole, each with the time."""

    kind = "uncut"
    dated: list[tuple[float, UncutPrompt]] = Field(default_factory=list)


class EncoderFolder(Fact):
    """Where an encoder's files were last seen, by the hash of their content."""

    kind = "encoder-folders"
    path: str


class KeptFrames(Fact):
    """The times of the frames that stand for a clip, by the hash of its content."""

    kind = "frames"
    times: list[float] = Field(min_length=1)
