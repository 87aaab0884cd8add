"""The `embed` job: the features that the local labeler works on."""

from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.options import FOR_EMBEDDING, Options
from manyshot.core.progress import Progress
from manyshot.encoders.tower import Stage
from manyshot.images.ranges import all_on_ranges
from manyshot.inputs.sources import Source, read_items
from manyshot.jobs.preparing import as_fitted, saved_fit, with_a_range
from manyshot.labelers.factory import LabelerFactory, runs_here
from manyshot.labelers.local.local_labeler import refuse_questions
from manyshot.store import Store


def embed_job(images: Source, options: Options, progress: Progress) -> NDArray[np.float32]:
    if not runs_here(options.model):
        raise InputError(f"Only a local or saved model gives features, and not {options.model}.")
    if unused := options.given_outside(FOR_EMBEDDING):
        raise InputError(f"Embedding has no use for {unused[0]}.")
    fit = saved_fit(options)
    options = as_fitted(options, fit)
    if not (listed := read_items(images, options.reading)):
        raise InputError("There are no images to embed.")
    refuse_questions(listed)
    items = all_on_ranges(listed, with_a_range(options, (), listed).value_range)
    rows = []
    with Store(options.store) as store:
        labeler = LabelerFactory(store, "embed", fit=fit).local(options)
        views = [view for view in labeler.views if view.stage is Stage.LAST]
        with closing(labeler.encode_collection(items, views, progress)) as encoded:
            for item, row in zip(items, encoded, strict=True):
                if isinstance(row, UnreadableImage):
                    raise UnreadableImage(f"{item.full_name} is unreadable: {row}.")
                rows.append(np.concatenate(row))
                progress("Encoding", len(rows), len(items))
    return np.array(rows, dtype=np.float32)
