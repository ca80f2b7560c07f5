"""The paper's experiments and ours, on a folder of public data. See docs/benchmarks.md."""
