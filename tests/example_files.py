"""The files that the manual's examples name, each made from the small task."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import zarr
from scipy import io, sparse

from tests.io.cells import cells, save
from tests.small_task import small_task

X, Y, TARGET, TRUTH = small_task()


def table(rows, **more):
    return pd.DataFrame(rows).add_prefix("x").assign(**more)


def documents(rows, topics):
    return pd.DataFrame({"url": [f"page-{row}" for row in range(len(rows))], "embedding": list(rows), "topic": topics})


def patients(rows, **more):
    return table(rows * 10.0 ** np.arange(6), **more).assign(sex=np.where(rows[:, 0] > rows[:, 0].mean(), "f", "m"))


def two_sheets(path):
    with pd.ExcelWriter(path) as book:
        patients(X, label=Y).to_excel(book, sheet_name="2023", index=False)
        patients(TARGET).to_excel(book, sheet_name="2024", index=False)


def parts(path):
    Path(path).mkdir()
    for part, rows in enumerate(np.split(np.arange(len(X)), 2)):
        documents(X, Y).iloc[rows].to_parquet(f"{path}/part-{part}.parquet", index=False)


def sites(path):
    target = table(TARGET, site=np.repeat(["north", "south"], len(TARGET) // 2))
    pd.concat([table(X, label=Y, site="home"), target]).to_csv(path, index=False)


def train_and_test(path):
    with h5py.File(path, "w") as file:
        file.update({"train/data": X, "train/target": Y, "test/data": TARGET, "test/target": TRUTH})


def study(path, rows, labels):
    obs = {"cell_type": np.array(["alpha", "beta", "delta"])[labels].tolist()}
    save(cells(sparse.csr_matrix(rows), names=[f"cell {row}" for row in range(len(rows))], obs=obs), path)


MAKERS = {
    ("wang.h5ad",): lambda path: study(path, X, Y),
    ("xin.h5ad", "later.h5ad"): lambda path: study(path, TARGET, TRUTH),
    ("source.npz", "s.npz"): lambda path: np.savez(path, X=X, y=Y),
    ("target.npz", "t.npz"): lambda path: np.savez(path, X=TARGET, y=TRUTH),
    ("new.npz",): lambda path: np.savez(path, X=TARGET),
    ("source.zarr",): lambda path: zarr.save_group(path, X=X, y=Y),
    ("target.zarr",): lambda path: zarr.save_group(path, X=TARGET),
    ("source.csv",): lambda path: table(X, kind=Y).to_csv(path, index=False),
    ("target.csv",): lambda path: table(TARGET).to_csv(path, index=False),
    ("target.parquet",): lambda path: table(TARGET).to_parquet(path),
    ("red.csv", "winequality-red.csv"): lambda path: table(X, quality=Y).to_csv(path, sep=";", index=False),
    ("white.csv", "winequality-white.csv"): lambda path: table(TARGET, quality=TRUTH).to_csv(path, index=False),
    ("clinic_a.csv",): lambda path: patients(X, label=Y).to_csv(path, index=False),
    ("clinic_b.csv",): lambda path: patients(TARGET).to_csv(path, index=False),
    ("visits.xlsx",): two_sheets,
    ("webcam.mat",): lambda path: io.savemat(path, {"fts": X, "labels": Y[:, None]}),
    ("dslr.mat",): lambda path: io.savemat(path, {"fts": TARGET, "labels": TRUTH[:, None]}),
    ("reuters.mat",): lambda path: io.savemat(path, {"Xs": X.T, "Ys": Y, "Xt": TARGET.T, "Yt": TRUTH}),
    ("usps.h5",): train_and_test,
    ("source_X.npz",): lambda path: sparse.save_npz(path, sparse.csr_array(X)),
    ("target_X.npz",): lambda path: sparse.save_npz(path, sparse.csr_array(TARGET)),
    ("source_y.npy",): lambda path: np.save(path, Y),
    ("sites.csv",): sites,
    ("old_parts",): parts,
    ("new.parquet",): lambda path: documents(TARGET, TRUTH).to_parquet(path),
}


def make_files(example):
    """Write into this folder each file that the example's text names, unless an earlier example has."""
    for names, make in MAKERS.items():
        for name in names:
            if name in example and not Path(name).exists():
                make(name)
