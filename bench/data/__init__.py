"""The folder of data that the benchmarks read: what is in it, and how to make it."""
