"""What a new user waits for, and whether an installed copy works: `python -m bench.startup [--install]`."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.process import argda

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--install", action="store_true", help="install the project twice and run each demo")
    if parser.parse_args().install:
        with tempfile.TemporaryDirectory() as folder:
            return install_and_demo(Path(folder))
    times = []
    for _ in range(3):
        started = time.perf_counter()
        _run(sys.executable, "-m", "argda_scale", "--help")
        times.append(time.perf_counter() - started)
    print(f"argda --help: {sorted(times)[1]:.2f} s")
    first, warm = argda("demo", first_run=True).seconds, min(argda("demo").seconds for _ in range(2))
    print(f"argda demo: {first:.1f} s on a first run and {warm:.1f} s after, so {first - warm:.1f} s to compile")


if __name__ == "__main__":
    main()
