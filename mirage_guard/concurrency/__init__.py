"""Work across threads, tasks and processes. Knows nothing of images or verdicts."""
