"""What became of a table's columns, for the summary and the record of a run."""

from typing import Any

from argda_scale.basics.wording import counted
from argda_scale.tabular.encoding import Encoding


def describe_columns(stored: dict[str, Any]) -> dict[str, Any]:
    """Plain values: the columns `used`, `encoded`, `filled` (counts by domain) and `left_out`, and if `scaled`."""
    encoding = Encoding.from_dict(stored)
    names, medians = encoding.columns, dict(zip(encoding.numbers, encoding.medians, strict=True))
    filled: dict[str, dict[str, Any]] = {
        names[at]: {"source": source, "target": target, "with": medians.get(at, "the shares of the levels")}
        for at, (source, target) in encoding.gaps
    }
    for place, values in encoding.fills:
        filled[names[encoding.numbers[place]]]["fill_values"] = values
    for at, domain, count in encoding.domain_gaps:
        filled[names[at]].setdefault("by_domain", {})[domain] = count
    return {
        "used": [names[at] for at in sorted(encoding.used)],
        "encoded": {
            names[each.at]: counted(len(each.cells), "level")
            + " and the rare ones" * (len(each.names) > len(each.cells))
            for each in encoding.levels
        },
        "filled": filled,
        "left_out": {names[at]: why for at, why in encoding.left_out},
        "scaled": encoding.scale is not None,
    }
