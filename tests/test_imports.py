"""Imports run one way. Those inside a function or under `TYPE_CHECKING` count too."""

import ast
import graphlib
import re
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.utils import canonicalize_name

import kerasrl
from tests.floors import DECLARED

ROOT = Path(kerasrl.__file__).parent
# A part imports from its own line and the lines above it.
LAYERS = [
    "base",
    "saving",
    "spaces ops schedules",
    "replay data metrics",
    "exploration heads",
    "networks",
    "policies",
    "envs",
    "updates",
    "options",
    "config callbacks",
    "rollouts",
    "training distributed",
    "assembly inspection",
    "agent",
    "agents",
    "multiagent",
    "presets",
    "evaluation viewing",
    "experiments",
]
RANKS = {part: rank for rank, layer in enumerate(LAYERS) for part in layer.split()}
SOURCES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): text
    for path in ROOT.rglob("*.py")
    if (text := path.read_text("utf-8"))
}


def imported(source):
    """The package's modules that a file imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name in SOURCES)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            names = (f"{node.module}.{each.name}" for each in node.names)
            found = (name if name in SOURCES else node.module for name in names)
            yield from (name for name in found if name in SOURCES)


NEEDS = {module: set(imported(source)) - {module} for module, source in SOURCES.items()}


def rank(module):
    return len(LAYERS) if module == "kerasrl" else RANKS[module.split(".")[1]]


def test_hidden_imports_are_seen():
    hidden = "if TYPE_CHECKING:\n  from kerasrl.agent import Agent\ndef f():\n  import kerasrl.ops"
    assert set(imported(hidden)) == {"kerasrl.agent", "kerasrl.ops"}


def test_no_modules_form_a_cycle():
    graphlib.TopologicalSorter(NEEDS).prepare()  # raises CycleError


def test_no_part_imports_from_a_later_layer():
    assert [(m, need) for m in NEEDS for need in NEEDS[m] if rank(need) > rank(m)] == []


def test_algorithms_know_no_envs_or_loops():
    parts = {need.split(".")[1] for m in NEEDS if ".agents." in m for need in NEEDS[m]}
    assert "ops" in parts and not parts & {"envs", "training", "distributed"}


def test_only_one_module_leans_on_private_parts_of_keras_or_tensorflow():
    private = r"keras\.src|tensorflow\.python|__internal__|\b(model|tf|keras)\._[a-z]|inference_fn"
    leaning = [module for module, source in SOURCES.items() if re.search(private, source)]
    assert leaning == ["kerasrl.base.internals"]


def test_every_package_that_is_imported_is_declared():
    sources = [*SOURCES.values(), *(p.read_text() for p in ROOT.parent.glob("kerasrl_cli/*.py"))]
    pattern = r"""^\s*(?:import (\w+)[\w. ]*$|from (\w+)[\w.]* import )|require\("(\w+)"""
    found = {"".join(groups) for text in sources for groups in re.findall(pattern, text, re.M)}
    others = found - {*sys.stdlib_module_names, "kerasrl", "kerasrl_cli"}
    declared, owners = {canonicalize_name(r.name) for r in DECLARED}, packages_distributions()
    assert {"scipy", "IPython", "pyarrow"} <= others
    assert [
        n for n in others if not declared & set(map(canonicalize_name, owners.get(n, [n])))
    ] == []
