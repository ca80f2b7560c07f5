"""The memory plan, and what carries it out: who computes a task, and whether an array is in RAM or in scratch."""
