"""Putting a job's images of more than 8 bits on one range of values."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from manyshot.core.items import Item
from manyshot.core.options import Options
from manyshot.core.task import Example
from manyshot.images.ranges import on_ranges, ranges_of_classes, ranges_of_collection

logger = logging.getLogger(__name__)


def with_a_range(
    options: Options, examples: Sequence[Example], items: Sequence[Item] = ()
) -> Options:
    """The examples set it, or with none the items, unless the options have one already."""
    if options.value_range is not None:
        return options
    classes = defaultdict[tuple[str, ...], list[Item]](list)
    for example in examples:
        classes[example.labels[:1]].append(example.item)
    ranges = ranges_of_classes([*classes.values()]) if examples else ranges_of_collection(items)
    if not ranges:
        return options
    spans = ", ".join(f"{low:g} to {high:g} ({kind})" for kind, (low, high) in ranges.items())
    logger.info(
        "In images of more than 8 bits, black to white is %s; --value-range changes that.", spans
    )
    return options.changed(value_range=ranges)


def on_the_range(examples: Iterable[Example], options: Options) -> list[Example]:
    if options.value_range is None:
        return list(examples)
    return [replace(one, item=on_ranges(one.item, options.value_range)) for one in examples]
