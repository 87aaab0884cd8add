import ast
from pathlib import Path

import manyshot

SOURCE = Path(manyshot.__file__).parent
# From the top down. A module that is not listed is shared vocabulary, below them all.
LAYERS = [
    {"__init__", "__main__"},
    {"cli", "api", "estimator"},
    {"studies", "review"},
    {"jobs"},
    {"report", "labels"},
    {"trust"},
    {"labelers"},
    {"options"},
    {"collage"},
    {"encoders"},
    {"styles", "providers", "store"},
    {"datasets"},
    {"inputs"},
    {"tables"},
    {"containers"},
    {"images", "stats"},
    {"task"},
    {"items"},
]


def depth(name):
    return next((depth for depth, names in enumerate(LAYERS) if name in names), len(LAYERS))


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_every_package_has_a_layer():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} <= set().union(*LAYERS)


def test_imports_point_down():
    upward = []
    for path in SOURCE.rglob("*.py"):
        own = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        others = {name.split(".")[1] for name in imported_by(path) if name.startswith("manyshot.")}
        for other in others - {own}:
            if depth(other) <= depth(own) and depth(other) < len(LAYERS):
                upward.append(f"{path.relative_to(SOURCE)} imports {other}")
    assert not upward


def test_below_the_jobs_only_the_factory_and_reports_read_all_the_options():
    readers = {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        if depth(path.relative_to(SOURCE).parts[0].removesuffix(".py")) > depth("jobs")
        and "manyshot.options.Options" in imported_by(path)
    }
    assert readers == {"labelers/factory.py", "report/evaluation.py", "report/protocol.py"}
