"""AnnData, in HDF5 or Zarr: its matrices are the arrays, and so are the columns of `obs`, under their own names."""

from collections.abc import Callable, Collection, Mapping
from posixpath import basename
from typing import Any

import numpy as np

from argda_scale.basics.wording import counted, fold, listing, warn
from argda_scale.blocks.readers import Reader
from argda_scale.errors import InputError
from argda_scale.files.annotated_arrays import Elements, Wrap, encoding_of
from argda_scale.files.base import LABEL_NAMES, Sink
from argda_scale.files.containers import Array, Container
from argda_scale.files.genes import GeneRows
from argda_scale.files.hints import Hints
from argda_scale.files.staging import Staging

_IDS = "obs_names"


def is_annotated(root: Any) -> bool:
    """Before version 0.8, anndata did not mark its files."""
    if marked := encoding_of(root):
        return marked == "anndata"
    frames = [root.get(name) for name in ("obs", "var")]
    return all(
        frame is not None and ("_index" in frame.attrs or getattr(getattr(frame, "dtype", None), "names", None))
        for frame in frames
    )


class Annotated(Container):
    """`wrap` makes an `Array` of one of the store's own arrays, and None of a group."""

    noun = "matrix or obs column"

    def __init__(
        self, path: str, root: Any, wrap: Wrap, hints: Hints, staging: Staging, close: Callable[[], None]
    ) -> None:
        if wrap(root["obs"]):
            close()
            raise InputError(f"{path} is from anndata 0.6 or earlier; read it with anndata, and write it again.")
        self.root, self.elements, self.staging = root, Elements(wrap, staging), staging
        self.hints = hints
        places = ["X", "raw/X", *(f"{group}/{key}" for group in ("layers", "obsm") for key in root.get(group, ()))]
        self.matrices = {place: array for place in places if (array := self.elements.array(root.get(place)))}
        self.obs = self.elements.columns(root["obs"])
        # A column gives way to a matrix of its name, such as X, and is then obs/X.
        arrays = self.matrices | {f"obs/{name}" if name in places else name: each for name, each in self.obs.items()}
        arrays[_IDS] = self.elements.index(root["obs"])
        super().__init__(path, arrays, close)
        self.aliases = {basename(place): place for place in self.matrices if place != "raw/X"}
        self.aliases |= {f"obs/{name}": name for name in self.obs if name in arrays and name not in places}
        self.aliases |= {"raw": "raw/X"} if "raw/X" in self.matrices else {}
        self.aliases[self.elements.index_name(root["obs"])] = _IDS
        short = [basename(place) for place in self.matrices if place != "raw/X"]
        self.aliases = {name: own for name, own in self.aliases.items() if short.count(name) < 2}

    def describe(self) -> str:
        matrices = listing(f"{name} ({' x '.join(map(str, each.shape))})" for name, each in self.matrices.items())
        return f"{matrices}, and in obs {listing(self.obs, 40)}"

    def find(self, name: str | None) -> str | None:
        """Also a key without its group, as X_pca, and any array of the store by its whole path."""
        if name == "id" and self.hints.id is None:
            return _IDS
        if name is None or (found := super().find(name)):
            return name and found
        alike = {own for alias, own in self.aliases.items() if fold(alias) == fold(name).lstrip("/")}
        if name in self.aliases or len(alike) == 1:
            return self.aliases.get(name) or alike.pop()
        inside = "/" in name and not {".", ".."} & set(name.split("/"))
        if inside and (array := self.elements.array(self.root.get(name))):
            self.arrays[name] = array
            return name
        return None

    def usual_labels(self, domain: str, features: str | None) -> list[str]:
        for names in (LABEL_NAMES, ("celltype", "celltypes"), ("y",)):
            if found := [name for name in self.obs if fold(name) in names]:
                return found
        return []

    def pick_features(self, domain: str, named: str | None, taken: Collection[str], flag: str) -> list[str]:
        if named is None and "X" not in self.matrices:
            raise self.unclear("has no X", flag)
        if named is None and self.hints.features:  # which then names the source's
            warn(f"{self.path} has no {self.hints.features!r}, so its X is used. {flag} confirms it, or names another.")
        return super().pick_features(domain, named or "X", taken, flag)

    def read(self, features: list[str], sinks: Mapping[str, list[Sink]], transposed: bool) -> Reader:
        if transposed:
            raise InputError(
                f"{self.path} is AnnData, whose rows are the cells; leave out --samples-in-columns. If the other "
                "file needs it, say which with --target-samples-in-columns or --target-samples-in-rows."
            )
        for name in sinks:
            for sink in sinks[name]:
                self.pour(name, sink)
        if _IDS in sinks:
            self._check_unique_ids()
        rows = self.elements.rows(self.arrays[features[0]], self.path)
        genes = self._genes(features[0])
        if genes and len(genes) != rows.shape[1]:
            raise ValueError(f"{features[0]} has {rows.shape[1]:,} columns, and var names {len(genes):,} genes")
        return GeneRows(rows, genes) if genes else rows

    def _check_unique_ids(self) -> None:
        ids = self.arrays[_IDS]
        self.staging.require(24 * ids.shape[0], f"Checking the obs_names of {self.path}", "name others with --id")
        hashes = np.fromiter((hash(name) for block in ids.vector() for name in block.tolist()), np.int64, ids.shape[0])
        if repeats := np.count_nonzero(np.diff(np.sort(hashes)) == 0):
            warn(
                f"{self.path}: {counted(int(repeats), 'cell repeats', 'cells repeat')} the name of another, so the "
                "result cannot be joined to obs by name. Its rows are in the cells' order; or call "
                "obs_names_make_unique(), and save the file again."
            )

    def _genes(self, matrix: str) -> list[str] | None:
        """The names of a matrix's columns. anndata numbers the genes that were given no names."""
        if matrix not in ("X", "raw/X") and not matrix.startswith("layers/"):
            return None
        index: Array = self.elements.index(self.root["raw/var" if matrix == "raw/X" else "var"])
        self.staging.require(400 * index.shape[0], f"Matching the genes of {self.path}", "select fewer")
        genes = [str(name) for block in index.vector() for name in block.tolist()]
        return None if genes == list(map(str, range(len(genes)))) else genes
