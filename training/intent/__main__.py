"""Rebuild the intent model's weights: `python -m training.intent CORPUS_FOLDER`."""

from collections import defaultdict
from pathlib import Path

import torch
import typer
from rich.console import Console
from rich.table import Table
from safetensors.torch import save_file

from mirage_guard.detector.excerpt import Excerpts, ends_of
from mirage_guard.detector.intent import THRESHOLDS, WEIGHTS, Intent, load_intent_model
from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.presets import INTENT, download
from mirage_guard.encoders.runtime import best_runtime
from training.intent.compose import compose
from training.intent.sources import Lines, read_lines
from training.intent.tuning import tune


def main(corpus: Path, examples: int = 36_000) -> None:
    train, held_out = read_lines(corpus)
    folder = download(INTENT)
    excerpts, composed = Excerpts(folder), list(compose(train, examples, seed=0))
    rows = [excerpts.ids(ends_of(example.text)) for example in composed]
    targets = torch.tensor([example.target for example in composed])
    save_file(tune(Checkpoint(folder), best_runtime("cpu"), rows, targets), WEIGHTS)
    report(held_out)


def report(held_out: Lines) -> None:
    """How often each flag is raised on each recipe, from lines that were not trained on."""
    model = load_intent_model()
    intents: dict[str, dict[str, Intent]] = defaultdict(dict)
    for example in compose(held_out, 2500, seed=1):
        intents[example.recipe][example.text] = model.read(example.text)
    table = Table("recipe", "texts", *THRESHOLDS)
    for recipe, found in sorted(intents.items()):
        counts = (sum(getattr(intent, flag) for intent in found.values()) for flag in THRESHOLDS)
        table.add_row(recipe, str(len(found)), *(f"{count / len(found):.1%}" for count in counts))
    Console().print(table)


if __name__ == "__main__":
    typer.run(main)
