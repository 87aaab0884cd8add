"""A trained predictor as a file: safetensors, with one JSON note of what it is for."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from manyshot.core.errors import InputError, needs_extra
from manyshot.core.replacing import replacing
from manyshot.labelers.prompted.grids.predictors.improved import Improved
from manyshot.labelers.prompted.grids.predictors.network import PredictorNetwork, torch
from manyshot.labelers.prompted.grids.predictors.published import Published

with needs_extra("local", "A collage predictor"):
    from safetensors import SafetensorError, safe_open
    from safetensors.torch import load_file, save

FORMAT_VERSION = 1
KINDS: dict[str, type[PredictorNetwork]] = {"improved": Improved, "published": Published}


@dataclass(frozen=True)
class Predictor:
    """A trained network, with the encoder whose features it reads."""

    network: PredictorNetwork
    encoder: str
    revisions: list[str]
    """Of the encoder's models."""
    training_usd: float | None = None
    """What its records cost."""

    @property
    def grid(self) -> str:
        return "{side}x{side}".format_map(self.network.sizes)

    def save(self, path: Path) -> None:
        note = {
            "version": FORMAT_VERSION,
            "kind": self.network.kind,
            "grid": self.grid,
            "sizes": self.network.sizes,
            "encoder": self.encoder,
            "revisions": self.revisions,
            "training_usd": self.training_usd,
        }
        with replacing(path) as file:
            file.buffer.write(save(self.network.state_dict(), {"manyshot": json.dumps(note)}))

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(f"The predictor {path} does not exist.")
        try:
            opened: Any = safe_open(path, "pt")
            note = json.loads(opened.metadata()["manyshot"])
            if note["version"] == FORMAT_VERSION:
                with torch.random.fork_rng(devices=[]):
                    network = KINDS[note["kind"]](**note["sizes"]).eval()
                network.load_state_dict(load_file(path))
                return cls(network, note["encoder"], note["revisions"], note["training_usd"])
        except (SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path} is not a predictor from manyshot collage train.") from error
        raise InputError(f"{path} is from another version of manyshot; train it again.")
