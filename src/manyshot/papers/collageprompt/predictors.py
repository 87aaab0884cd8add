"""Training a predictor on collages whose outcomes are known, and keeping it in a file.

The file is safetensors, with one JSON note of what it is for.
"""

import copy
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from manyshot.core.errors import InputError, needs_extra
from manyshot.core.replacing import replacing
from manyshot.papers.collageprompt.networks import (
    Improved,
    PredictorNetwork,
    Published,
    Tensor,
    torch,
)
from manyshot.papers.collageprompt.order_search import Features
from manyshot.stats.arrays import Indices

with needs_extra("local", "A collage predictor"):
    from safetensors import SafetensorError, safe_open
    from safetensors.torch import load_file, save


FORMAT_VERSION = 1
KINDS: dict[str, type[PredictorNetwork]] = {"improved": Improved, "published": Published}

MOST_EPOCHS = 500
_VALIDATION_SHARE = 0.1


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


@dataclass(frozen=True)
class TrainingSet:
    """Collages with known outcomes, as arrays."""

    features: Features
    """(images, width)."""
    labels: Indices
    """(images,): a number for each class, or -1 where it is not known."""
    collages: Indices
    """(collages, cells): the image in each cell."""
    right: NDArray[np.bool_]
    """(collages, cells)."""


def train(
    kind: type[PredictorNetwork],
    training_set: TrainingSet,
    seed: int = 0,
    on_epoch: Callable[[int], None] = lambda epoch: None,
) -> tuple[PredictorNetwork, dict[str, float]]:
    """Adam with early stopping. Returns the best epoch's network, and how it validated."""
    held = held_out(training_set.collages, seed)
    features, collages = torch.tensor(training_set.features), torch.tensor(training_set.collages)
    right = torch.tensor(training_set.right).float()
    taught, validating = (torch.from_numpy(np.flatnonzero(rows)) for rows in (~held, held))
    seen = np.unique(training_set.collages[~held])

    def loss(rows: Tensor) -> Tensor:
        images, places = torch.unique(collages[rows], return_inverse=True)
        return network.loss(network.embed(features[images])[places], right[rows])

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        classes = max(int(training_set.labels.max()) + 1, 2)
        network = kind(math.isqrt(collages.shape[1]), features.shape[1], classes)
        network.prepare(training_set.features[seen], training_set.labels[seen], right[taught])
        adam = torch.optim.Adam(
            network.parameters(), kind.learning_rate, weight_decay=kind.weight_decay
        )
        least, best_epoch, best = math.inf, 0, network
        for epoch in range(1, MOST_EPOCHS + 1):
            network.train()
            for rows in torch.split(taught[torch.randperm(len(taught))], kind.batch_size):
                adam.zero_grad()
                torch.autograd.backward(loss(rows))
                adam.step()
            network.eval()
            with torch.no_grad():
                total = sum(float(loss(rows)) * len(rows) for rows in torch.split(validating, 512))
            on_epoch(epoch)
            if total < least:
                least, best_epoch, best = total, epoch, copy.deepcopy(network)
            elif epoch - best_epoch >= kind.patience:
                break
    embedded, validation = best.embedded(training_set.features), training_set.collages[held]
    expected = [
        best.fitness(embedded[part]) for part in np.split(validation, range(512, held.sum(), 512))
    ]
    actual = training_set.right[held].mean(axis=1)
    return best, {
        "training_collages": len(taught),
        "validation_collages": len(validating),
        "best_epoch": best_epoch,
        "validation_error": float(np.sqrt(np.square(np.concatenate(expected) - actual).mean())),
        "constant_error": float(
            np.sqrt(np.square(training_set.right[~held].mean() - actual).mean())
        ),
    }


def held_out(collages: Indices, seed: int) -> NDArray[np.bool_]:
    """A tenth of the collages or more, sharing no image with the others."""
    first = np.repeat(collages[:, 0], collages.shape[1])
    links = coo_array(
        (np.ones(collages.size), (first, collages.ravel())), (collages.max() + 1,) * 2
    )
    groups = connected_components(links, directed=False)[1][collages[:, 0]]
    names, sizes = np.unique(groups, return_counts=True)
    if len(names) < 2:
        raise InputError(
            "All the collages are linked by shared images, so none can be held out to validate; "
            "collect more groups, with one --seed."
        )
    turn = np.random.default_rng(seed).permutation(len(names))
    turn = turn[turn != sizes.argmax()]
    enough = np.searchsorted(sizes[turn].cumsum(), _VALIDATION_SHARE * len(collages)) + 1
    return np.isin(groups, names[turn[:enough]])
