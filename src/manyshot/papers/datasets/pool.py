"""What a reader finds in a download, before anything is sampled."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from manyshot.core.errors import InputError, UnreadableImage, needs_extra
from manyshot.core.items import Item, Question, fingerprint
from manyshot.core.task import Labels
from manyshot.core.wording import abridged
from manyshot.images.decoding import opened
from manyshot.inputs.listing import natural_order
from manyshot.inputs.tables.headers import squash

logger = logging.getLogger(__name__)

Side = Literal["examples", "test"]

_PIXELS = 512


@dataclass(frozen=True, eq=False)
class Record:
    """One labelled item of a dataset."""

    content: Path | Question | Molecule
    labels: Labels
    side: Side | None = None
    """Where the dataset's own split puts it, if there is one."""
    columns: Mapping[str, str] = field(default_factory=dict)
    unsure: Labels = ()

    @property
    def group(self) -> str | None:
        return self.columns.get("group") or None

    @property
    def name(self) -> str:
        """What the seed shuffles. It is the same wherever the download lies."""
        if isinstance(self.content, Path):
            return self.content.name
        return self.content.text if isinstance(self.content, Question) else self.content.smiles

    @cached_property
    def key(self) -> str | None:
        """What copies share, or None if it cannot be read. Only candidates are ever opened."""
        if not isinstance(self.content, Path):
            return self.content.key
        try:
            with opened(item := Item(self.content)):
                return item.key
        except UnreadableImage:
            return None

    @property
    def proved_unreadable(self) -> bool:
        """Asking opens nothing."""
        return vars(self).get("key", "") is None


@dataclass(frozen=True)
class Pool:
    """All of a dataset's records, from which examples and tests are drawn."""

    records: Sequence[Record]
    multi_label: bool = False

    @cached_property
    def classes(self) -> list[str]:
        return sorted({name for r in self.records for name in r.labels}, key=natural_order)

    @cached_property
    def is_split(self) -> bool:
        return {record.side for record in self.records} == {"examples", "test"}

    def on(self, side: Side) -> list[Record]:
        """The records that may go to a side: all of them, without an original split."""
        return [record for record in self.records if record.side == side or not self.is_split]

    def named(self, names: Sequence[str]) -> list[str]:
        """The classes that a user means."""
        classes = {squash(name): name for name in self.classes}
        if unknown := [name for name in names if squash(name) not in classes]:
            listed = abridged(self.classes)
            raise InputError(f"There is no class {unknown[0]!r}; the classes are {listed}.")
        return [name if name in self.classes else classes[squash(name)] for name in names]

    def only(self, classes: Sequence[str]) -> Pool:
        """Without the other classes, and without rows that are unsure of these."""
        kept = set(classes)
        if not self.multi_label:
            return Pool([record for record in self.records if record.labels[0] in kept])
        records = [
            replace(record, labels=tuple(name for name in record.labels if name in kept), unsure=())
            for record in self.records
            if kept.isdisjoint(record.unsure)
        ]
        return Pool(records, multi_label=True)

    def present(self) -> Pool:
        """Without the images that are listed but absent, as in a partial download."""
        missing = [
            r for r in self.records if isinstance(r.content, Path) and not r.content.is_file()
        ]
        if not missing:
            return self
        if len(missing) == len(self.records):
            raise InputError(
                f"None of the {len(missing):,} listed images is there, such as "
                f"{missing[0].content}; unpack them beside the label file."
            )
        logger.warning(
            "%d of %d listed images are missing, such as %s; sampling from the rest.",
            len(missing),
            len(self.records),
            missing[0].content,
        )
        gone = set(missing)
        return Pool([record for record in self.records if record not in gone], self.multi_label)

    def splittable(self, classes: Sequence[str]) -> Pool:
        """Only those of `classes` that can be on both sides."""
        examples, test = (
            Counter(name for record in self.on(side) for name in record.labels)
            for side in ("examples", "test")
        )
        least = 1 if self.is_split else 2
        kept = [name for name in classes if min(examples[name], test[name]) >= least]
        if len(kept) < (1 if self.multi_label else 2):
            raise InputError("It takes two classes, each with an item for the examples and test.")
        if len(kept) == len(classes):
            return self
        scarce = [name for name in classes if name not in kept]
        logger.warning(
            "Left out %d of %d classes, which have too few items for both sides, such as %r.",
            len(scarce),
            len(classes),
            scarce[0],
        )
        return self.only(kept)


@dataclass(frozen=True)
class Molecule:
    """A SMILES string, which is drawn as an image."""

    smiles: str

    @cached_property
    def key(self) -> str | None:
        """The same for every spelling of one molecule. None if the SMILES is invalid."""
        if parsed := self._parse():
            from rdkit import Chem

            return fingerprint(Chem.MolToSmiles(parsed))
        return None

    def path_in(self, folder: Path) -> Path:
        return folder / "images" / f"{fingerprint(self.smiles)[:16]}.png"

    def draw(self, path: Path) -> None:
        from rdkit.Chem import Draw

        path.parent.mkdir(parents=True, exist_ok=True)
        Draw.MolToImage(self._parse(), (_PIXELS, _PIXELS)).save(path)  # type: ignore[no-untyped-call]

    def _parse(self) -> Any:
        with needs_extra("molecules", "Drawing molecules"):
            from rdkit import Chem, rdBase
        with rdBase.BlockLogs():
            return Chem.MolFromSmiles(self.smiles) if self.smiles else None
