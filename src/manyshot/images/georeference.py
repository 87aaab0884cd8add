"""Where a GeoTIFF's pixels lie on the ground."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.terminal import quietly
from manyshot.images.signatures import format_of

Point = tuple[float, float]

_GEOGRAPHIC = _PIXEL_IS_POINT = 2
_USER_DEFINED = 32767


class Georeference(NamedTuple):
    """An affine map from the image's pixels, whose top left corner is 0, 0."""

    origin: Point
    across: Point
    """The step on the ground for one pixel to the right."""
    down: Point
    epsg: int | None
    """None if its coordinate system has no code."""

    @property
    def is_mirrored(self) -> bool:
        """As it is when north is up, since rows of pixels count downwards."""
        return self.across[0] * self.down[1] < self.across[1] * self.down[0]

    def to_ground(self, x: float, y: float) -> Point:
        (east, north), (a, d), (b, e) = self.origin, self.across, self.down
        return east + a * x + b * y, north + d * x + e * y

    def to_pixels(self, east: float, north: float) -> Point:
        (a, d), (b, e) = self.across, self.down
        east, north, area = east - self.origin[0], north - self.origin[1], a * e - b * d
        return (e * east - b * north) / area, (a * north - d * east) / area


def georeference_of(item: Item) -> Georeference | None:
    """None for any other image, or one with only control points. Raises `UnreadableImage`."""
    from tifffile import TiffFile  # Most runs meet no TIFF.

    with item.open() as file:
        if format_of(file) != "TIFF":
            return None
        file.seek(0)
        try:
            with quietly(), TiffFile(file) as tiff:
                return _from_tags(tiff.pages.first.geotiff_tags or {})
        except Exception as error:  # A damaged tag raises nearly any built-in type.
            raise UnreadableImage(f"its GeoTIFF tags are damaged: {error}") from error


def _from_tags(tags: Mapping[str, Any]) -> Georeference | None:
    is_geographic = tags.get("GTModelTypeGeoKey") == _GEOGRAPHIC
    code = int(tags.get("GeographicTypeGeoKey" if is_geographic else "ProjectedCSTypeGeoKey", 0))
    epsg = code if 0 < code < _USER_DEFINED else None
    if matrix := tags.get("ModelTransformation"):
        (a, b, _, east), (d, e, _, north), *_ = matrix
        x = y = 0
    elif (scale := tags.get("ModelPixelScale")) and (tie := tags.get("ModelTiepoint")):
        x, y, _, east, north, _ = tie[0] if isinstance(tie[0], list) else tie
        a, b, d, e = scale[0], 0, 0, -scale[1]
    else:
        return None
    tied = Georeference((east, north), (a, d), (b, e), epsg)
    half = 0.5 if tags.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT else 0
    return tied._replace(origin=tied.to_ground(-x - half, -y - half)) if a * e != b * d else None
