import ast
from pathlib import Path

import manyshot

SOURCE = Path(manyshot.__file__).parent
# From the top down.
LAYERS = [
    {"__init__", "__main__"},
    {"cli", "api", "estimator"},
    {"papers"},
    {"review"},
    {"jobs"},
    {"report"},
    {"labels"},
    {"trust"},
    {"labelers"},
    {"encoders", "providers"},
    {"inputs"},
    {"store"},
    {"images", "stats"},
    {"core"},
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def layer_of(path):
    return path.relative_to(SOURCE).parts[0].removesuffix(".py")


def test_imports_point_down():
    upward = []
    for path in SOURCE.rglob("*.py"):
        own = layer_of(path)
        others = {name.split(".")[1] for name in imported_by(path) if name.startswith("manyshot.")}
        upward += [
            f"{path.relative_to(SOURCE)} imports {other}"
            for other in others - {own}
            if DEPTHS[other] <= DEPTHS[own]
        ]
    assert not upward
