"""The floors that the package declares are the versions that CI's oldest leg installs."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]


def test_every_dependency_is_tested_at_its_floor():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    lines = (ROOT / ".ci" / "constraints-oldest.txt").read_text("utf-8").splitlines()
    pins = {name: Version(version) for name, version in (line.split("==") for line in lines if "==" in line)}
    floors = {
        needed.name: next((Version(bound.version) for bound in needed.specifier if bound.operator == ">="), "a floor")
        for needed in map(Requirement, project["dependencies"])
    }
    assert floors == {name: pins.get(name) for name in floors}, "run .ci/pin"
