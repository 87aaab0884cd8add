"""The experiments of the ManyICL and CollagePrompt papers, and their datasets.

Only the command line and the Python API import this package.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from manyshot.core.options import Options
    from manyshot.labelers.prompted.grids import Arranger
    from manyshot.store import Store


def make_arranger(options: Options, store: Store) -> Arranger:
    """The arranger that `--arrange` names. Jobs are handed this, and few of them call it."""
    from manyshot.papers.collageprompt.arrangers import FeatureArranger

    return FeatureArranger(options, store)
