"""What a run on Ray leaves for the next one: its finished parts, and where each was done."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pydantic import Field

from manyshot.store.database import Store
from manyshot.store.facts import Fact
from manyshot.store.packing import sealed, unsealed

_VERSION = 1
_SECONDS_TO_KEEP = 30 * 24 * 3600


class Homes(Fact):
    """The node that has each share's vectors, by the encoder's name."""

    kind = "homes"
    nodes: dict[str, str] = Field(default_factory=dict)


class SavedParts:
    """Files in the store's folder. A run that ends well deletes its own, and any long abandoned."""

    def __init__(self, store: Store) -> None:
        self._store, self._folder = store, store.folder / "parts"
        self._is_finished: dict[str, bool] = {}

    def read(self, job: str, positions: Sequence[int]) -> bytes:
        """Empty if it is missing or damaged."""
        with suppress(OSError):
            return unsealed(self._path(job, positions).read_bytes())
        return b""

    @contextmanager
    def writing(self, job: str) -> Iterator[Callable[[Sequence[int], bytes], None]]:
        def save(positions: Sequence[int], part: bytes) -> None:
            with self._store.named_errors():
                (self._folder / job).mkdir(parents=True, exist_ok=True)
                self._path(job, positions).write_bytes(sealed(part))
            self._store.require_room()

        self._is_finished[job] = False
        yield save
        self._is_finished[job] = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if not error and all(self._is_finished.values()):
            for job in self._folder.glob("*"):
                with suppress(OSError):
                    age = time.time() - job.stat().st_mtime
                    if job.name in self._is_finished or age > _SECONDS_TO_KEEP:
                        shutil.rmtree(job)

    def _path(self, job: str, positions: Sequence[int]) -> Path:
        return self._folder / job / f"{positions[0]}-{positions[-1]}.v{_VERSION}"
