"""A few images with their captions, as HTML for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice

from manyshot.core.errors import ManyshotError
from manyshot.core.items import Item
from manyshot.core.terminal import printable
from manyshot.images.decoding import forget_pictures
from manyshot.images.pictures import to_picture

_MOST_IMAGES, _EDGE, _MOST_LETTERS = 24, 128, 200
_FIGURE = f"margin: 0; width: {_EDGE}px; font-size: 12px; overflow-wrap: anywhere"


def grid(title: str, items: Sequence[Item], captions: Iterable[Sequence[str]]) -> str:
    """Of the first items. The classes keep a notebook from reading `$` as mathematics."""
    shown = zip(islice(items, _MOST_IMAGES), captions, strict=False)
    figures = "".join(_figure(item, lines) for item, lines in shown)
    forget_pictures()
    more = f"These are the first {_MOST_IMAGES} of {len(items):,} rows, which .table has."
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{_text(title)}</p>'
        f'<div style="display: flex; flex-wrap: wrap; gap: 12px">{figures}</div>'
        f"{f'<p>{more}</p>' * (len(items) > _MOST_IMAGES)}</div>"
    )


def _figure(item: Item, lines: Sequence[str]) -> str:
    picture = _text(item.full_name)
    try:
        if item.image:
            source = to_picture(item, _EDGE).data_url
            picture = f'<img src="{source}" alt="{picture}" title="{picture}">'
    except ManyshotError:
        picture += " cannot be read."
    caption = "<br>".join(map(_text, filter(None, lines)))
    return f'<figure style="{_FIGURE}">{picture}<figcaption>{caption}</figcaption></figure>'


def _text(text: str) -> str:
    return escape(printable(text[:_MOST_LETTERS]))
