"""Measure accuracy on the public benchmarks, and write a Markdown table or a picture for each experiment."""

import argparse
import warnings
from pathlib import Path

from argda_scale.errors import AdaptationWarning
from bench.accuracy.plots import PLOTS
from bench.accuracy.runner import Runner
from bench.accuracy.tables import TABLES
from bench.folder import if_present, nothing_to_score


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that bench.data builds")
    parser.add_argument("-o", "--out", type=Path, default=Path("out/accuracy"), help="default: %(default)s")
    parser.add_argument("--only", nargs="+", choices=[*TABLES, *PLOTS], default=[*TABLES, *PLOTS])
    parser.add_argument("--resume", action="store_true", help="reuse the fits that an earlier run left in OUT")
    parser.add_argument("--n-jobs", type=int, help="threads")
    options = parser.parse_args(arguments)
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    options.out.mkdir(parents=True, exist_ok=True)
    log = options.out / "fits.jsonl"
    if not options.resume:
        log.unlink(missing_ok=True)
    runner = Runner(options.data, log, options.n_jobs)
    for name in options.only:
        with if_present(), warnings.catch_warnings(action="ignore", category=AdaptationWarning):
            _run(name, runner, options.out)
    if not runner.results:
        raise nothing_to_score(options.data)


def _run(name: str, runner: Runner, out: Path) -> None:
    if name in PLOTS:
        PLOTS[name](runner).savefig(out / f"{name}.png", dpi=80)
        return
    text = f"## {name}\n\n{TABLES[name].__doc__}\n\n{TABLES[name](runner)}"
    (out / f"{name}.md").write_text(text, encoding="utf-8")
    print(text, flush=True)


if __name__ == "__main__":
    main()
