"""Speed and memory, beside the paper's method."""
