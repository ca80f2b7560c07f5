"""One fit from start to end: its plan, its rounds, its result and its warnings."""
