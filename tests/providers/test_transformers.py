"""Local models: a tiny random one by default, and SmolVLM, in-process and served, when slow."""

import asyncio
import sys
from pathlib import Path

import pytest

from mirage_guard import REFUSAL, Call, GuardedVLM, Reason, guard, verdict_of
from mirage_guard.encoders.presets import cap_hub_timeout
from mirage_guard.errors import ArgumentTypeError
from mirage_guard.images import ImageFile
from mirage_guard.testing import FakeDetector
from tests.providers.clients import BLANK, INVOICE, QUESTION, collected, make_client
from tests.providers.servers import serving
from tests.providers.wire import CHAT

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEMPLATE = (
    "{% for part in messages[0].content %}"
    "{{ '<image>' if part.type == 'image' else part.text }} {% endfor %}"
)


@pytest.fixture(scope="module")
def tiny():
    import tokenizers
    import torch
    import transformers as hf

    words = ["<unk>", "<image>", *QUESTION.split(), *(f"w{n}" for n in range(200))]
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<unk>", extra_special_tokens={"image_token": "<image>"}
    )
    processor = hf.LlavaProcessor(
        hf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    )
    size = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    size["num_attention_heads"] = 2
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(image_size=16, patch_size=8, **size),
        text_config=hf.LlamaConfig(vocab_size=len(words), eos_token_id=None, **size),
        image_token_index=1,
    )
    torch.manual_seed(0)
    model = hf.LlavaForConditionalGeneration(config).eval()
    model.generation_config.suppress_tokens = list(range(len(words) - 200))
    return model, processor


def vlm_for(client):
    return GuardedVLM(client, detector=FakeDetector())


def test_the_answer_is_the_new_text_whole_or_in_pieces(tiny, capfd):
    import transformers

    pipe = transformers.pipeline("image-text-to-text", tiny[0], processor=tiny[1], max_new_tokens=5)
    capfd.readouterr()
    answer = vlm_for(tiny).ask(INVOICE, QUESTION, max_new_tokens=5)
    assert [word[0] for word in answer.split()] == ["w"] * 5
    assert vlm_for(pipe).ask(INVOICE, QUESTION) == answer
    pieces = list(vlm_for(tiny).stream(INVOICE, QUESTION, generate_kwargs={"max_new_tokens": 5}))
    assert len(pieces) > 1 and "".join(pieces) == answer
    assert asyncio.run(collected(vlm_for(pipe).astream(INVOICE, QUESTION))) == pieces
    assert capfd.readouterr() == ("", "")


def test_a_question_may_mention_a_special_token(tiny):
    assert len(vlm_for(tiny).ask(INVOICE, "What is <image>?", max_new_tokens=2).split()) == 2


def test_a_probe_is_short_and_repeatable_even_if_the_model_samples(tiny, monkeypatch):
    monkeypatch.setattr(tiny[0].generation_config, "do_sample", True)
    probe = Call((ImageFile(INVOICE, "image/png"),), QUESTION, probe=True)
    first, second = (vlm_for(tiny).adapter.complete(probe) for _ in range(2))
    assert first.text == second.text and first.usage.output_tokens == 16


def test_a_closed_stream_stops_generating_and_a_failed_one_raises(tiny):
    steps = []
    with (
        tiny[0].register_forward_hook(lambda *_: steps.append(1)),
        vlm_for(tiny).stream(INVOICE, QUESTION, max_new_tokens=2000) as pieces,
    ):
        next(pieces)
    assert 0 < len(steps) < 2000
    with pytest.raises(ValueError, match="no_such_setting"):
        list(vlm_for(tiny).stream(INVOICE, QUESTION, no_such_setting=1))


def test_a_model_needs_its_processor(tiny):
    for client in (tiny[0], (tiny[0], tiny[1].tokenizer)):
        with pytest.raises(ArgumentTypeError, match="processor"):
            GuardedVLM(client)


@pytest.mark.slow
def test_smolvlm_in_process():
    import transformers

    cap_hub_timeout()
    pipe = transformers.pipeline("image-text-to-text", SMOLVLM)
    pipe.processor.image_processor.do_image_splitting = False
    answer = vlm_for(pipe).ask(INVOICE, QUESTION, max_new_tokens=16)
    assert "42" in answer and QUESTION not in answer
    assert "".join(vlm_for(pipe).stream(INVOICE, QUESTION, max_new_tokens=16)) == answer


@pytest.mark.slow
def test_smolvlm_behind_transformers_serve_with_the_real_detector(tmp_path):
    from huggingface_hub import snapshot_download

    cap_hub_timeout()
    snapshot_download(SMOLVLM, ignore_patterns="onnx/*")
    command = [Path(sys.executable).with_name("transformers"), "serve", SMOLVLM]
    with serving(command, "/health", tmp_path, {"HF_HUB_OFFLINE": "1"}) as url:
        # The probe must be accepted, though this server knows few of its settings.
        unsure = guard(make_client("openai", url), detector=FakeDetector(unsure=True))
        turn = {"model": SMOLVLM, "messages": [CHAT.user(INVOICE, QUESTION)], "max_tokens": 16}
        assert verdict_of(unsure.chat.completions.create(**turn)).probe_usage.input_tokens > 200

        create = guard(make_client("openai", url)).chat.completions.create
        for image, expected in ((INVOICE, "42"), (BLANK, REFUSAL)):
            request = {"model": SMOLVLM, "messages": [CHAT.user(image, QUESTION)], "max_tokens": 16}
            response, stream = create(**request), create(**request, stream=True)
            assert expected in CHAT.answer(response)
            assert expected in "".join(CHAT.piece(chunk) for chunk in stream if chunk.choices)
            for verdict in map(verdict_of, (response, stream)):
                assert verdict.checked and (verdict.reason is Reason.BLANK_IMAGE) == (
                    image is BLANK
                )
