"""Prints pip constraints that hold each dependency at its floor in setup.cfg."""

import configparser
from pathlib import Path

from packaging.requirements import Requirement

_SETUP = configparser.ConfigParser()
_SETUP.read(Path(__file__).parents[1] / "setup.cfg", "utf-8")
_LISTS = {"": _SETUP["options"]["install_requires"], **_SETUP["options.extras_require"]}
# What users install. The `dev` extra has tools, whose versions are ours to choose.
DECLARED = [
    Requirement(line)
    for extra, lines in _LISTS.items()
    for line in lines.strip().splitlines()
    if extra != "dev"
]
FLOORS = {r.name: s.version for r in DECLARED for s in r.specifier if s.operator == ">="}

if __name__ == "__main__":
    print("\n".join(f"{name}=={version}.*" for name, version in FLOORS.items()))
