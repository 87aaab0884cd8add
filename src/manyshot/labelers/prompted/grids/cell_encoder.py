"""Reading a collage in one pass: an image's vector is the mean of its cell's patch tokens."""

from collections.abc import Iterator, Sequence

from PIL.Image import Image, Resampling, new

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, fingerprint
from manyshot.core.streams import chunks
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.hardware import Hardware
from manyshot.encoders.images import Encoded
from manyshot.encoders.presets import DINO, PRESETS, ModelCache, encoders_for
from manyshot.images.decoding import decode
from manyshot.labelers.prompted.grids.grid import Grid
from manyshot.store import Store

_DINO_PATCH, _MOST_PATCHES = 14, 16
_COLLAGES_AT_ONCE = 4


class CollageEncoder:
    """Gives each image a vector from its cell of a collage."""

    def __init__(
        self, model: str, side: int, store: Store, models: ModelCache, hardware: Hardware
    ) -> None:
        # A cell is a whole number of patches.
        self._grid = Grid(side, _DINO_PATCH * (_MOST_PATCHES // side) * side)
        if model in PRESETS:
            dino = EncoderSpec(DINO, self._grid.size, built_in=True)
            self.encoder = models.encoder(dino, store, hardware)
        else:
            (self.encoder,) = encoders_for(model, store, models, hardware)

    def encode(self, items: Sequence[Item]) -> Iterator[Encoded]:
        """The items fill cells in their order. An unreadable one leaves its cell blank."""
        for collages in chunks(chunks(items, self._grid.cells), _COLLAGES_AT_ONCE):
            yield from self._encode(collages)

    def _encode(self, collages: Sequence[Sequence[Item]]) -> Iterator[Encoded]:
        side = self._grid.side
        keys = [fingerprint("cells", side, [item.key for item in members]) for members in collages]
        vectors, errors = self.encoder.load(keys, side**2), dict[Item, UnreadableImage]()
        if fresh := {k: c for k, c in zip(keys, collages, strict=True) if k not in vectors}:
            drawn = [self._grid.draw([self._tile(i, errors) for i in c]) for c in fresh.values()]
            vectors |= zip(fresh, self.encoder.model.tower.encode_cells(drawn, side), strict=True)
            whole = {k: vectors[k] for k, c in fresh.items() if errors.keys().isdisjoint(c)}
            self.encoder.save(whole, self.encoder.model.tower.precision)
        for key, members in zip(keys, collages, strict=True):
            for item, vector in zip(members, vectors[key].reshape(side**2, -1), strict=False):
                yield errors.get(item) or [vector]

    def _tile(self, item: Item, errors: dict[Item, UnreadableImage]) -> Image:
        size = (self._grid.largest_cell,) * 2
        try:
            return decode(item, at_least=size[0]).resize(size, Resampling.BICUBIC)
        except UnreadableImage as error:
            errors[item] = error.detached()
            return new("RGB", size, "gray")
