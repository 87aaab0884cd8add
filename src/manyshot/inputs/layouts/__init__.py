"""The layouts that inputs are read from, one reader each."""

from manyshot.inputs.layouts.base import Layout
from manyshot.inputs.layouts.folder import Folder
from manyshot.inputs.layouts.image import SingleImage
from manyshot.inputs.layouts.table import DataFrame, TableFile

# In the order of asking. `SingleImage` takes any file, so it stays last.
LAYOUTS: list[Layout] = [DataFrame(), TableFile(), Folder(), SingleImage()]
