"""Transfer cell types between two studies of the pancreas, beside the field's tools: `python -m bench.pancreas DATA`.

It writes the studies as xin.h5ad and wang.h5ad. A peer's best settings are chosen on the query's own labels, for each
direction apart, which no user could do. argda runs with its defaults.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

from bench.cell_files import write_cells
from bench.cells import TITLES, peer_command
from bench.folder import data_file, if_present, nothing_to_score
from bench.process import command, measure

# The usual value of each setting comes first.
_GRID = {"scale": [False, True], "n_pcs": [50, 20, 10], "k": [15, 5, 30], "metric": ["euclidean", "cosine"]}
GRIDS = {"harmony": _GRID | {"theta": [2, 0, 1, 4]}, "ingest": _GRID, "knn": _GRID, "uncorrected": _GRID}


def write_study(data: Path, name: str, folder: Path) -> Path:
    with np.load(data_file(data, f"pancreas_{name}.npz")) as study:
        folder.mkdir(parents=True, exist_ok=True)
        blocks = [(sparse.csr_matrix(study["X"]), study["y"])]
        write_cells(path := folder / f"{name}.h5ad", blocks, study["columns"].tolist(), study["names"].tolist())
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to argda adapt.", allow_abbrev=False)
    parser.add_argument("data", type=Path, help="the folder of pancreas_xin.npz and pancreas_wang.npz")
    parser.add_argument("--folder", type=Path, default=Path(), help="where the .h5ad files go")
    parser.add_argument("--only", choices=TITLES, nargs="*", help="these contenders; with none, just make the files")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has scanpy, harmonypy and faiss-cpu")
    options, flags = parser.parse_known_args()
    studies = []
    for name in ("wang", "xin"):
        with if_present():
            studies.append(write_study(options.data, name, options.folder))
    if len(studies) < 2:
        raise nothing_to_score(options.data)
    print("| | Wang → Xin | Xin → Wang |\n" + "|---" * 3 + "|")
    for name in TITLES if options.only is None else options.only:
        records = []
        for pair in (studies, studies[::-1]):
            with tempfile.TemporaryDirectory() as out:
                if name == "argda":
                    words = command("adapt", *pair, "-o", out, "--outputs", "labels", *flags)
                else:
                    words = peer_command(options.peer_python, name, *pair, json.dumps(GRIDS[name]))
                records.append(measure(words, threads=1).record)
        print(f"| {TITLES[name]} |", *(f"{each['accuracy']:.1%} |" for each in records), flush=True)
        if name in GRIDS:
            best = (f"{each['best']:.1%} {json.dumps(each['settings'])} |" for each in records)
            print(f"| the best of {records[0]['tried']} settings |", *best, flush=True)


if __name__ == "__main__":
    main()
