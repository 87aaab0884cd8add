"""Molecules, drawn from their SMILES with RDKit."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from manyshot.core.errors import needs_extra
from manyshot.core.items import fingerprint

_PIXELS = 512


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
