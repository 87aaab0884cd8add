"""`--collage auto`: a grid that suits the images, where the model's billing rewards one."""

import logging
from collections.abc import Sequence

from manyshot.core.errors import InputError
from manyshot.core.grid_sizes import AUTO, fitting_side, grid_name
from manyshot.core.items import Item
from manyshot.core.options import Options
from manyshot.core.task import Example
from manyshot.images.comparing import usual_edge
from manyshot.labelers.factory import runs_here
from manyshot.providers.choice import ModelSettings, choose_model

logger = logging.getLogger(__name__)


def with_a_grid(options: Options, examples: Sequence[Example], items: Sequence[Item]) -> Options:
    """The examples set the size where there are any, so that adding images changes no prompt."""
    if options.collage != AUTO:
        return options
    if runs_here(model := options.escalate_to or options.model):
        raise InputError("--collage auto goes by a prompted model's billing; name a grid.")
    profile = choose_model(options.changed(model=model).settings(ModelSettings)).profile
    edge = usual_edge([example.item for example in examples] or items)
    # A tile is billed whole, however little of it an image fills.
    fills_a_tile = profile.image_rule == "tiles" and 2 * edge <= profile.image_unit
    if not edge or not (profile.image_rule == "flat" or fills_a_tile):
        logger.info(
            "%s does not bill by the image, so collages would save little: none is used.", model
        )
        return options.changed(collage=None, arrange=None, predictor=None)
    side = fitting_side(edge, size := min(options.image_size, profile.max_image_edge or 1 << 30))
    logger.info(
        "The collages are %s, with cells of %d pixels.", grid_name(side), min(edge, size // side)
    )
    batch = options.batch_size and max(options.batch_size // side**2, 1) * side**2
    return options.changed(collage=grid_name(side), batch_size=batch)
