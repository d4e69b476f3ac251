import json

import pytest

from mirage_guard import Detector
from mirage_guard.gate import delivery, probe


@pytest.fixture(scope="session")
def detector():
    """The real detector, without the second look. Its first use downloads SigLIP 2."""
    return Detector("fast").load()


@pytest.fixture(scope="session")
def default_detector():
    """With the second look. Its first use downloads SmolVLM."""
    return Detector().load()


@pytest.fixture(scope="session")
def drawings():
    """One drawn image for each kind of document, by topic."""
    from training.drawn import draw_samples

    return {drawing.topic: drawing.image for drawing in draw_samples(12, seed=99)}


@pytest.fixture(scope="session")
def tiny_open_clip(tmp_path_factory):
    """The folder of a small OpenCLIP model with random weights."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("open_clip")
    config = {
        "embed_dim": 32,
        "vision_cfg": {
            "image_size": 64,
            "layers": 4,
            "width": 64,
            "head_width": 32,
            "patch_size": 8,
        },
        "text_cfg": {"context_length": 77, "width": 32, "heads": 2, "layers": 2},
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = open_clip.CLIP(**config)
        for parameter in model.parameters():
            parameter.data += 0.02 * torch.randn_like(parameter)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return folder


@pytest.fixture(autouse=True)
def _forget_endpoints():
    """Tests share one loopback address, and what the process learns of a server is kept by that."""
    delivery._drops.clear()
    delivery._hints.clear()
    probe._needs_plain.clear()
