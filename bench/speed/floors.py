"""How far each stage is from this machine's limits: its time against that of its main arithmetic or traffic alone."""

_CELL, _K, _EDGES, _TERM_ROWS, _CG_PASSES = 150, 8, 6, 32_768, 20


def work_of(trial):
    """For each stage, the multiply-adds (a float64 one counts twice) or the bytes moved that it cannot avoid."""
    shape, probes, steps = trial["shape"], trial["probes_by_round"], trial["steps_by_round"]
    n, targets, rank, dims, classes = (shape[key] for key in ("n", "targets", "rank", "dims", "classes"))
    rounds, term_rows, batches = len(probes), min(n, _TERM_ROWS), shape["batches"]
    compared = [count * _CELL or 2 * _K for count in probes]
    products = {
        "axes": n * shape["features"] ** 2,
        "project": n * rank * (shape["features"] + rank),
        # Its probes and the votes' are not recorded, and are taken to be those of round 0's graph.
        "graph term": term_rows * rank * (compared[0] + _K * rank / 2),
        "index": rounds * n * rank * dims,
        "votes": rounds * targets * compared[0] * dims,
        "search": n * dims * sum(rows + 256 for rows in compared),
    }
    traffic = {
        "solve": rounds * n * rank * 4,
        "graph": rounds * n * 8 * (2 * _K + 2 * _EDGES),
        "propagate": sum(steps) * n * (batches * 2 * 8 * _EDGES + 4 * classes * _CG_PASSES),
        "balance": rounds * targets * classes * 8,
    }
    return products, traffic


def stage_lines(trial, machine):
    """For a fit on 2 threads."""
    total = sum(trial["stages"].values())
    limits = (("matrix products", machine["multiply_adds_per_second"][1]), ("memory", machine["bytes_per_second"][1]))
    for (limit, rate), work in zip(limits, work_of(trial), strict=True):
        for stage, amount in work.items():
            seconds = trial["stages"][stage]
            reached = amount / rate / seconds
            yield f"{stage}: {seconds:.2f} s, {seconds / total:.0%} of the fit, {reached:.0%} of the rate of {limit}"
