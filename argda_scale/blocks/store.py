"""Where a stage's large arrays go: RAM or scratch, as the plan says. The stage never asks which."""

import math
import shutil
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from argda_scale.blocks.needs import SMALL_TABLE_BYTES
from argda_scale.blocks.plan import Plan
from argda_scale.blocks.scratch import Scratch
from argda_scale.blocks.tables import DiskTable, RamTable, Shelf, Table


@dataclass(frozen=True)
class Store:
    plan: Plan
    scratch: Scratch

    def table(self, name: str, shape: tuple[int, ...], dtype: Any = np.float32, tile: int = 0) -> Table:
        """An unfilled table, whose scratch goes when it does.

        A table that the plan does not name, since its size is not known beforehand, spills unless small.
        """
        plan, small = self.plan, math.prod(shape) * np.dtype(dtype).itemsize <= SMALL_TABLE_BYTES
        if name in plan.resident or (name not in plan.spilled and small and not plan.cluster):
            return RamTable(np.empty(shape, dtype))
        table = DiskTable(self.scratch.new_folder(name), shape, dtype, tile or plan.tile_rows).create()
        weakref.finalize(table, shutil.rmtree, table.folder, ignore_errors=True)
        return table

    def shelf(self, name: str) -> Shelf:
        """Like `table`, for arrays of unknown lengths."""
        if name in self.plan.resident:
            return Shelf(None)
        folder = self.scratch.new_folder(name)
        shelf = Shelf(folder)
        weakref.finalize(shelf, shutil.rmtree, folder, ignore_errors=True)
        return shelf
