"""`python -m benchmarks.small_models CORPUS REPORT`: the live studies, with both SmolVLMs."""

import random
from pathlib import Path

import typer

from mirage_guard.cli.backends import local_model
from mirage_guard.cli.output import progress_bars
from mirage_guard.encoders.runtime import best_runtime
from mirage_guard.evaluation import four_conditions
from mirage_guard.evaluation.report import Backend, write_report
from training.corpus import by_domain, read_samples

_SAMPLES_A_DOMAIN = 6


def quick_backend(size: str) -> Backend:
    """One tile an image and short replies, so that a CPU gets through them."""
    name = f"HuggingFaceTB/SmolVLM-{size}-Instruct"
    model, processor = local_model(name, None, do_image_splitting=False)
    model.generation_config.max_new_tokens = 24
    return Backend((model.to(best_runtime().dtype), processor), name)


def main(corpus: Path, report: Path) -> None:
    rng = random.Random(0)
    samples = [
        sample
        for own in by_domain(read_samples(corpus, "test")).values()
        for sample in rng.sample(own, _SAMPLES_A_DOMAIN)
    ]
    small, large = quick_backend("256M"), quick_backend("500M")
    with progress_bars() as progress:
        written = write_report(
            four_conditions(samples),
            report,
            studies=["mirages", "answers", "leave-vlm-out"],
            backend=small.client,
            model=small.model,
            compare=[large],
            judge=large,
            progress=progress,
        )
    print(written.page)


if __name__ == "__main__":
    typer.run(main)
