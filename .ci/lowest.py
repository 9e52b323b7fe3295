"""Prints the lowest version of each package that pyproject.toml allows, for pip to install."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in group:
        print(re.sub(r">=([\d.]+)(,<[\d.]+)?", r"==\1", requirement))
