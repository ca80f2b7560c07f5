"""Whether an installed copy works: `python -m bench.install` installs the project twice, and runs each demo."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]


def _run(*command: object, cwd: Path | None = None) -> str:
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, capture_output=True, text=True).stdout


def install_and_demo(folder: Path) -> None:
    """From a built wheel and from a git URL, each in its own environment outside the checkout."""
    _run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, PROJECT)
    for name, package in {"wheel": next(folder.glob("*.whl")), "git": f"git+{PROJECT.as_uri()}"}.items():
        _run(sys.executable, "-m", "venv", folder / name)
        _run(folder / name / "bin" / "pip", "install", package)
        print(f"installed from {name}:\n{_run(folder / name / 'bin' / 'argda', 'demo', cwd=folder)}")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        install_and_demo(Path(scratch))
