"""Small AnnData files, written by anndata itself."""

import warnings
from contextlib import contextmanager
from importlib.metadata import version

import anndata
import numpy as np
import pandas as pd

VALUES = np.random.default_rng(0).poisson(0.7, (40, 6)).astype(np.float32) / 4
GENES = ["INS", "GCG", "SST", "PPY", "KRT19", "PRSS1"]
KINDS = (["beta", "alpha", "δ", "alpha"] * 10)[: len(VALUES)]
NAMES = [f"AAAC{row}-1" for row in range(len(VALUES))]


@contextmanager
def plain_text():
    """anndata 0.12 cannot write pandas 3's Arrow strings. Its warnings are about its own future."""
    old = version("anndata").startswith("0.12.")
    with warnings.catch_warnings(action="ignore"), pd.option_context("future.infer_string", not old):
        yield


@plain_text()
def cells(X=VALUES, genes=GENES, names=NAMES, obs=None, var=None, **parts):
    obs = pd.DataFrame({"cell_type": KINDS} if obs is None else obs).set_axis(names)
    return anndata.AnnData(X, obs=obs, var=genes and pd.DataFrame(var, genes), **parts)


@plain_text()
def save(adata, path, zarr_format=2, **options):
    """As it does for a user, anndata turns a column of text that repeats into categories."""
    wanted = {"allow_write_nullable_strings": True, "zarr_write_format": zarr_format}  # 0.14 writes only Zarr 3
    with anndata.settings.override(**{name: wanted[name] for name in wanted if hasattr(anndata.settings, name)}):
        (adata.write_zarr if str(path).endswith(".zarr") else adata.write_h5ad)(path, **options)
    return path
