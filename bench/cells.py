"""Label generated cells from sparse .h5ad files, beside the field's tools: `python -m bench.cells FOLDER`.

A tenth of the cells are the reference. The files are generated once, and stay in FOLDER. Each contender runs in a new
process with the same threads, from reading the files to the last label. Run a small size first, to fill numba's caches.
"""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

from argda_scale.execution.machine import format_size, parse_size
from bench.cell_files import BATCH_EFFECT, GENES, TYPES, generated, write_cells
from bench.process import command, measure

TITLES = {
    "argda": "argda",
    "harmony": "harmonypy, then k-NN",
    "ingest": "scanpy's `ingest`",
    "knn": "k-NN, with each study scaled and centred by itself",
    "uncorrected": "k-NN, with no correction",
}
# Chosen for each peer on the labels of smaller generated queries, where the three that correct did best with the same.
PEER_SETTINGS = {"scale": [True], "n_pcs": [30], "metric": ["cosine"], "k": [15]}


def input_files(folder: Path, cells: int, effect: float) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, count in {"reference": cells // 10, "query": cells - cells // 10}.items():
        if not (path := folder / f"{name}-{count}-{effect}.h5ad").exists():
            genes, types = [f"gene {at}" for at in range(GENES)], [f"type {at}" for at in range(TYPES)]
            write_cells(path, generated(name, count, effect), genes, types)
        paths.append(path)
    return paths


def peer_command(python: str, name: str, *arguments: object) -> list[str]:
    return [python, "-m", "bench.cell_peers", name, *map(str, arguments)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to argda adapt.", allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", type=int, default=1_000_000)
    parser.add_argument("--batch-effect", type=float, default=BATCH_EFFECT, help="how far the genes' rates differ")
    parser.add_argument("--only", choices=TITLES, nargs="*", help="these contenders; with none, just make the files")
    parser.add_argument("--limit", type=float, default=900, help="seconds after which a peer is stopped")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--memory", default="2GB", help="argda's budget")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has scanpy, harmonypy and faiss-cpu")
    options, flags = parser.parse_known_args()
    files = input_files(options.folder, options.cells, options.batch_effect)
    flags += ["--memory", options.memory, "--n-jobs", options.threads, "--outputs", "labels", "--overwrite"]
    print(f"{options.cells:,} cells in {format_size(sum(path.stat().st_size for path in files))}\n")
    print("| | accuracy | time | peak memory |\n" + "|---" * 4 + "|")
    within = True
    for name in TITLES if options.only is None else options.only:
        for path in files:  # so that each finds them in the page cache, and not just the later ones
            with path.open("rb") as file, open(os.devnull, "wb") as nowhere:
                shutil.copyfileobj(file, nowhere)
        if name == "argda":
            words = command("adapt", *files, "-o", options.folder / f"out-{options.cells}", *flags)
            run = measure(words, options.threads)
            within = run.kept_its_promise(parse_size(options.memory))
        else:
            words = peer_command(options.peer_python, name, *files, json.dumps(PEER_SETTINGS))
            run = measure(words, options.threads, options.limit)
        if run.record:
            cells = f"{run.record['accuracy']:.1%} | {run.seconds:.0f} s | {format_size(run.peak)}"
        else:
            cells = f"unfinished | over {run.seconds:.0f} s | {format_size(run.peak)} so far"
        print(f"| {TITLES[name]} | {cells} |", flush=True)
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
