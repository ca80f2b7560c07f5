"""A count of one is in the singular, wherever it is shown."""

import re
from pathlib import Path

import pandas as pd

from argda_scale.cli.summary import describe_novelty

PLURAL = r"(?<![\d,.])1 (?:\w+ )?(?:row|feature|column|label|level|value|thread|id|classe)s\b|\(s\)"


def test_one_row_of_one_feature(argda, task):
    pd.DataFrame({"a": task.X[:, 0], "label": task.y}).to_csv("s.csv", index=False)
    Path("t.csv").write_text("a,label,site\n1.5,7,x\n")
    Path("y.txt").write_text("1\n")
    said = ""
    for line, code in {
        "adapt s.csv t.csv -o out --domain site": 0,
        "plan s.csv t.csv --n-jobs 1": 0,
        "predict out/model.zarr t.csv -o new.csv": 0,
        "suggest out -o rows.csv": 0,
        "plan s.npz t.csv --ignore site": 2,
        "plan s.npz t.npz --labels y.txt": 2,
    }.items():
        outcome = argda(line)
        assert outcome.code == code, outcome.err
        said += outcome.out + outcome.err
    assert "60 rows of 1 feature, 3 classes" in said
    assert "there is 1 label" in said
    assert re.findall(PLURAL, said + " ".join(Path("out/report.html").read_text("utf-8").split())) == []


def test_the_verb_agrees():
    assert "1 row (2.0%) is unlike every source class, yet was given" in describe_novelty(1, 50, None)
    assert "2 rows (4.0%) are unlike every source class, yet were given" in describe_novelty(2, 50, None)
