"""Fit the combiner, and score it with each family left out of the fit.

python -m bench.combiner CACHE --collect DATA scoreboard further   fit the runs; several processes can share a CACHE
python -m bench.combiner CACHE --write                             replace panel/coefficients.json
python -m bench.combiner CACHE --collect DATA known                the runs with 20 suggested rows; then write again
"""

import argparse
import json
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from argda_scale.panel.combiner import COEFFICIENTS
from bench.combiner.fitting import Calibrations, Challenges, Choices, Outcome, pooled, right
from bench.combiner.runs import collect
from bench.further import RELATED
from bench.scoreboard import summary

_IMPORTANCE = {"scoreboard": 1, "further": 0.5, "known": 0.25}


def left_out(model: Choices | Challenges | Calibrations, table: pd.DataFrame) -> tuple[np.ndarray, dict]:
    """What the model makes of each run when fitted without all families on that run's data; and its fit to all."""
    cells = table.groupby(["kind", "family", table["mix"] == "natural"])["mix"].transform("size")
    importance, made = (table["kind"].map(_IMPORTANCE) / cells).to_numpy(), None
    groups = table["family"].map(lambda family: RELATED.get(family, family)).to_numpy()
    for group in np.unique(groups):
        others = importance * (groups != group)
        found = model.made(model.fit(others / others.sum()))
        made = found if made is None else np.where((groups == group)[:, None], found, made)
    fitted = model.fit(importance / importance.sum())
    return made, {name: design.stored(each) for (name, design), each in zip(model.designs.items(), fitted, strict=True)}


def fit(outcomes: list[Outcome]) -> dict:
    runs = [each.run for each in outcomes]
    table = pd.DataFrame([run[:3] for run in runs], columns=["kind", "family", "mix"])
    made, choices = left_out(Choices(outcomes), table)
    ours = [right(run, pooled(run, *choice)).mean() for run, choice in zip(runs, made, strict=True)]
    table["gain"] = 100 * (np.array(ours) - [right(run, run.voters.mean(axis=0)).mean() for run in runs])
    table[["error", "too sure"]], calibrations = left_out(Calibrations(outcomes, made), table)
    for kind, part in table.groupby("kind"):
        print(f"{kind}: {summary(part[part['mix'] != 'one class'])}")
    print(f"Targets of one class: gain {table['gain'][table['mix'] == 'one class'].mean():+.1f}", flush=True)
    gains, challenges = left_out(Challenges(runs), table)
    print("With each kind of other model, against the better side:", gains.mean(axis=0).round(1).tolist())
    return choices | challenges | calibrations


def as_text(models: dict) -> str:
    """With a line for each diagnostic."""
    return re.sub(r"\[[^]]*]", lambda found: str(json.loads(found[0])), json.dumps(models, indent=2)) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--collect", nargs="+", metavar=("DATA", "KIND"))
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.collect:
        for kind in options.collect[1:]:
            collect(Path(options.collect[0]), options.cache, kind)
        return
    models = fit([Outcome.of(pickle.loads(path.read_bytes())) for path in sorted(options.cache.glob("*/*.pickle"))])
    if options.write:
        COEFFICIENTS.write_text(as_text(models), encoding="utf-8")


if __name__ == "__main__":
    main()
