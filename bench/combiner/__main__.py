"""Fit the combiner, and score it with each family left out of the fit.

python -m bench.combiner CACHE --collect DATA small large uneven further partial    fit the runs
python -m bench.combiner CACHE --write                                              replace panel/coefficients.json
python -m bench.combiner CACHE --collect DATA small --known 20                      the runs with known rows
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
from bench.combiner.fitting import Calibrations, Challenges, Choices, Outcome
from bench.combiner.runs import collect
from bench.further import RELATED
from bench.scoreboard import compared, summary

# Of each kind of run.
_IMPORTANCE = {
    "small": 1,
    "large": 0.5,
    "uneven": 0.25,
    "further": 0.3,
    "partial": 0.3,
    "small 20": 1,
    "large 20": 0.25,
}
_OTHER_IMPORTANCE = 0.05  # of each other kind with known rows, which has few families or few runs
_CHALLENGED = 3  # one run in so many is fitted again with other models


def left_out(model: Choices | Challenges | Calibrations, table: pd.DataFrame) -> tuple[np.ndarray, dict]:
    """What the model makes of each run when fitted without all families on that run's data; and its fit to all."""
    natural, kinds = table["mix"] == "natural", table.groupby("kind")["family"]
    cells = table.groupby(["kind", "family", natural])["mix"].transform("size") * kinds.transform("nunique")
    cells *= natural.groupby(table["kind"]).transform("nunique")
    importance, made = (table["kind"].map(_IMPORTANCE).fillna(_OTHER_IMPORTANCE) / cells).to_numpy(), None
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
    shares, calibrations = left_out(model := Calibrations(outcomes, made), table)
    answers = zip(runs, model.answers(shares), strict=True)
    scores = table.join(
        pd.DataFrame(compared(ours, run.rival[run.scored], run.truth[run.scored]) for run, ours in answers)
    )
    for kind, part in scores[scores["mix"] != "one class"].groupby("kind"):
        tables = [summary(part, by) for by in ["family"] * (kind.split()[0] in ("large", "uneven")) + ["kind"]]
        print(f"{kind}, with each family left out:", *tables, "", sep="\n\n", flush=True)
    costs, challenges = left_out(Challenges(runs[::_CHALLENGED]), table[::_CHALLENGED])
    print("The cost of each kind of other model, against the better side:", costs.mean(axis=0).round(1).tolist())
    return choices | challenges | calibrations


def as_text(models: dict) -> str:
    """With a line for each diagnostic."""
    return re.sub(r"\[[^]]*]", lambda found: str(json.loads(found[0])), json.dumps(models, indent=2)) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--collect", nargs="+", metavar=("DATA", "KIND"))
    parser.add_argument("--known", type=int, default=0, help="label so many suggested rows")
    parser.add_argument("--families", nargs="+", default=[], help="collect only these")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.collect:
        for kind in options.collect[1:]:
            collect(Path(options.collect[0]), options.cache, kind, options.known, options.families)
        return
    models = fit([Outcome.of(pickle.loads(path.read_bytes())) for path in sorted(options.cache.glob("*/*.pickle"))])
    if options.write:
        COEFFICIENTS.write_text(as_text(models), encoding="utf-8")


if __name__ == "__main__":
    main()
