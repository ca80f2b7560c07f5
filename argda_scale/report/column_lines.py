"""What became of a table's columns, in words, for the summary and the report."""

from typing import Any

from argda_scale.messages import listing

_MOST = 40


def _gaps(name: str, filled: dict[str, Any]) -> str:
    fill = "" if isinstance(filled["with"], str) else f", now {filled['with']:.4g}"
    codes = "".join(f", counting {value:g}" for value in filled.get("fill_values", ()))
    sites = "".join(f"; {count:,} in {site}" for site, count in filled.get("by_domain", {}).items())
    return f"{name} ({filled['source']:,} + {filled['target']:,}{codes}{fill}{sites})"


def column_lines(columns: dict[str, Any]) -> list[tuple[str, str]]:
    """Titles and their lines, from the result of `describe_columns`."""
    parts = {
        "columns used": columns["used"],
        "encoded": [f"{name} ({how})" for name, how in columns["encoded"].items()],
        "filled": [_gaps(name, filled) for name, filled in columns["filled"].items()],
        "left out": [f"{name} ({why})" for name, why in columns["left_out"].items()],
    }
    leads = {"filled": "gaps in the source + the target: "} if columns["filled"] else {}
    lines = [(title, leads.get(title, "") + listing(names, _MOST)) for title, names in parts.items()]
    return lines + [("scaled", "the columns of numbers, as their units differ")] * columns["scaled"]


def leak_caveat(columns: dict[str, Any] | None) -> str:
    """What must follow any accuracy, if a column may leak the label. `columns` is from `describe_columns`."""
    if not (suspects := (columns or {}).get("suspects")):
        return ""
    return f" Not earned if the label leaks through {listing(map(repr, suspects))}."
