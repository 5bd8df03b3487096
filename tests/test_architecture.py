import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "ringprof_core"
# A module imports from its own stage and earlier ones. Modules not named here are the base.
STAGES = [
    {"text"},
    {"model"},
    {"examples"},
    {"sources"},
    {"storage"},
    {"readers"},
    {"loading"},
    {"analysis"},
    {"charts"},
    {"report"},
    {"notebook", "planner"},
    {"ui", "cli", "__main__", "__init__"},
]


def stage(name):
    return next((number for number, names in enumerate(STAGES) if name in names), -1)


def imports():
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((home, (prefix + alias.name).split(".")) for alias in node.names)


def test_nothing_imports_from_a_later_stage():
    inner = [(home, parts[1]) for home, parts in imports() if parts[0] == "ringprof_core" and parts[1:]]
    assert len(inner) > 100
    assert [(home, other) for home, other in inner if stage(other) > stage(home)] == []
    inputs = {"examples", "sources", "storage", "readers", "loading"}
    assert not {other for home, other in inner if home == "analysis"} & inputs


def test_streamlit_and_plotly_stay_in_their_places():
    assert {home for home, parts in imports() if parts[0] == "streamlit"} == {"ui"}
    assert {home for home, parts in imports() if parts[0] == "plotly"} == {"charts", "report"}
    code = "import sys, ringprof_core.cli; print({'streamlit', 'plotly', 'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
