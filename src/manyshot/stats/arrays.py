"""The kinds of array that statistics are made of."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Counts = NDArray[np.intp]
Indices = NDArray[np.intp]
