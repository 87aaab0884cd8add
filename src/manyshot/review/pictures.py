"""The pictures of a review's rows: thumbnails, enlargements, and parts and frames of those."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from manyshot.core.errors import StoreError, UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import Box, Kind, Part
from manyshot.core.prompt import Picture
from manyshot.core.recent import Recent
from manyshot.encoders.encoder import stored_map
from manyshot.images.decoding import Decoder, upright_size
from manyshot.images.pictures import to_picture
from manyshot.images.video import frame_at
from manyshot.report.spots import marked_picture
from manyshot.review.drawing import Seconds
from manyshot.review.scenes import at_time, surroundings
from manyshot.review.session import Session
from manyshot.review.showing import PAGE_SIZE
from manyshot.store import Store

_THUMBNAIL_EDGE, _LARGE_EDGE = 320, 1600
_BYTES_TO_KEEP = 2**25
_LISTED = BeforeValidator(lambda text: text.split(","))


class Asked(BaseModel):
    """The query of a picture's address. A flag counts if it is there, whatever its text."""

    large: str | None = None
    """A region is then shown within its surroundings."""
    where: str | None = None
    heat: str | None = None
    window: Annotated[Box | None, _LISTED] = None
    """The part of those surroundings to enlarge."""
    time: Seconds | None = None
    """Of a clip, another frame than the one that decided."""
    among: Annotated[tuple[int, ...], _LISTED, Field(max_length=PAGE_SIZE)] = ()
    """The rows of the same file that are on the screen."""


class Pictures:
    def __init__(self, session: Session) -> None:
        self._session, self._decoder = session, Decoder()
        self._crops = Recent[dict[int, Picture]](
            2 * PAGE_SIZE, _BYTES_TO_KEEP, lambda crops: sum(len(c.data) for c in crops.values())
        )

    def picture(self, number: int, asked: Asked) -> Picture:
        """Raises `UnreadableImage`."""
        item = self._subject(number, asked.time)
        if asked.large is not None and (asked.window or item.part.region):
            reach = surroundings(item)
            window = (asked.window or reach).within(reach)
            is_whole = window == (0, 0, *upright_size(item))
            seen = (
                _unboxed(item)
                if is_whole
                else replace(item, part=Part(Kind.TILE, window, item.part.time))
            )
            return to_picture(seen, _LARGE_EDGE, decoder=self._decoder)
        if number in asked.among:
            # A screen mixes the boxes of more files than the decoder can hold.
            spots = tuple(map(self._session.box, asked.among))
            key = self._session.edition, item.whole.key, asked.among, spots
            if crop := self._crops.get(key, lambda: self._all_of(asked.among)).get(number):
                return crop
        return self._marked(number, asked)

    def _all_of(self, numbers: tuple[int, ...]) -> dict[int, Picture]:
        crops = {}
        for number in numbers:
            with suppress(UnreadableImage):
                crops[number] = self._marked(number, Asked(where=""))
        return crops

    def _marked(self, number: int, asked: Asked) -> Picture:
        session, item, box, heat = self._session, self._subject(number, asked.time), None, None
        # A box says nothing of a file that has been replaced.
        if asked.where is not None and (box := session.box(number)):
            box = None if session.table.has_changed(session.rows[number]) else box
        if asked.heat is not None and (maps := session.closeness.maps):
            with suppress(StoreError), Store(session.store) as store:
                heat = stored_map(store, maps, item.key)
        edge = _THUMBNAIL_EDGE if asked.large is None else _LARGE_EDGE
        return marked_picture(item, edge, box, heat, self._decoder, session.is_odd(number))

    def _subject(self, number: int, time: float | None) -> Item:
        item = at_time(
            self._session.image(number), self._session.time(number) if time is None else time
        )
        return _unboxed(item) if item.kind is Kind.NO_BOX else item


def _unboxed(item: Item) -> Item:
    time = item.part.time
    return item.whole if time is None else frame_at(item, time)
