"""Where and how the work runs: shards, the memory plan, executors, scratch and the machine."""
