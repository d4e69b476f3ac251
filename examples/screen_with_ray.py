"""Screen a large data set with Ray Data: one detector an actor, a batch of pairs a call.

python examples/screen_with_ray.py pairs.csv verdicts/

The CSV has the columns `image` (a path that every node can read, or a URL) and `question`.
"""

import sys
from typing import Any

import ray

from mirage_guard import Detector


class Screen:
    def __init__(self) -> None:
        self.detector = Detector().load()

    def __call__(self, batch: Any) -> Any:
        pairs = zip(
            batch["image"].fillna(""), batch["question"].fillna("").astype(str), strict=True
        )
        verdicts = self.detector.check_many(pairs)
        return batch.assign(
            label=[verdict.label.value for verdict in verdicts],
            reason=[verdict.reason.value for verdict in verdicts],
            p_related=[verdict.p_related for verdict in verdicts],
        )


def screen(pairs: str, out: str) -> None:
    resources = ray.cluster_resources()
    gpus = int(resources.get("GPU", 0))
    ray.data.read_csv(pairs).map_batches(
        Screen,
        batch_size=64,
        batch_format="pandas",
        # Some cores stay free, for reading and writing.
        compute=ray.data.ActorPoolStrategy(size=gpus or max(1, int(resources["CPU"]) // 2)),
        num_gpus=1 if gpus else 0,
        num_cpus=1,
    ).write_parquet(out)


if __name__ == "__main__":
    ray.init(include_dashboard=False)
    screen(*sys.argv[1:])
