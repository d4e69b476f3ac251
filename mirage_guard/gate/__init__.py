"""One request: what to judge, the probe, sending early, and the delivery check."""
