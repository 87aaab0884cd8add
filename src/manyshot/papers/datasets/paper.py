"""Table 2 of the ManyICL paper (Jiang et al. 2024), measured there on its authors' own samples."""

from typing import NamedTuple


class PaperResult(NamedTuple):
    """A model's scores on a dataset in the ManyICL paper.

    In percent, as printed: accuracy, or for CheXpert macro-F1.
    """

    model: str
    zero_shot: float
    best: float
    efficiency: float
    """Points gained for ten times the examples."""


_MODELS = ("GPT-4o", "Gemini 1.5 Pro")
_TABLE_2 = {
    "ham10000": ((34.93, 53.59, 5.91), (33.33, 56.46, 6.94)),
    "fives": ((31.67, 37.50, 0.30), (25.83, 55.00, 7.56)),
    "chexpert": ((28.47, 42.54, 3.70), (22.16, 42.23, 9.06)),
    "camelyon17": ((77.00, 90.00, 1.00), (71.00, 83.00, 3.00)),
    "terraincognita": ((29.26, 59.26, 20.50), (59.63, 66.67, 3.50)),
    "ucmerced": ((90.95, 98.57, 1.20), (91.19, 98.57, 4.36)),
    "eurosat": ((55.37, 84.23, 19.40), (36.24, 74.16, 20.61)),
    "pets": ((83.14, 94.14, -3.72), (85.29, 97.43, 4.26)),
    "dtd": ((39.26, 74.47, 4.48), (69.89, 83.19, 3.89)),
    "drugood": ((50.00, 55.00, 2.02), (48.00, 55.50, 2.03)),
}


def paper_results(name: str) -> list[PaperResult] | None:
    """A row for each model, or None unless `name`, as in dataset.json, is one of the ten."""
    if name not in _TABLE_2:
        return None
    return [PaperResult(model, *row) for model, row in zip(_MODELS, _TABLE_2[name], strict=True)]
