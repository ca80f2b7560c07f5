"""This machine's limits: its float32 matrix-product rate and its memory bandwidth, on 1 and on 2 threads."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits


def _multiply_adds(_):
    matrix = np.ones((512, 512), np.float32)
    for _ in range(150):
        matrix @ matrix
    return 150 * 512**3


def _bytes_moved(arrays):
    for _ in range(10):
        np.add(*arrays, out=arrays[0])
    return 10 * 3 * arrays[0].nbytes


def _rate(work, inputs):
    rates = []
    for _ in range(5):
        with ThreadPoolExecutor(len(inputs)) as pool:
            started = time.perf_counter()
            rates.append(sum(pool.map(work, inputs)) / (time.perf_counter() - started))
    return float(np.median(rates))


def measure(trial):
    arrays = [np.ones((2, 25_000_000), np.float32) for _ in range(2)]
    with threadpool_limits(1):
        return {
            "multiply_adds_per_second": [_rate(_multiply_adds, arrays[:threads]) for threads in (1, 2)],
            "bytes_per_second": [_rate(_bytes_moved, arrays[:threads]) for threads in (1, 2)],
        }
