"""Row blocks: where they come from, where they are kept, how many fit, and who computes them."""
