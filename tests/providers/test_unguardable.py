"""What can carry an image and can't be guarded raises; nothing else does."""

import asyncio

import anthropic
import openai
import pytest
from google import genai

from mirage_guard.errors import UnguardableError
from tests.providers import wire
from tests.providers.clients import BLANK, INVOICE, b64
from tests.providers.wire import CHAT, GEMINI, MESSAGES, RESPONSES


def batch_of(message):
    return [{"custom_id": "1", "params": MESSAGES.arguments([message])}]


GOOGLE_IMAGE = {"type": "image", "data": b64(INVOICE), "mime_type": "image/png"}
UNGUARDABLE = {
    "batch": (
        CHAT,
        lambda c: c.batches.create(
            completion_window="24h", endpoint="/v1/responses", input_file_id="file-1"
        ),
    ),
    "items": (CHAT, lambda c: c.conversations.items.create("c", items=[RESPONSES.user(INVOICE)])),
    "streamed body": (CHAT, lambda c: c.post("/responses", cast_to=object, content=iter([b"{}"]))),
    "anthropic batch": (
        MESSAGES,
        lambda c: c.messages.batches.create(requests=iter(batch_of(MESSAGES.user(INVOICE)))),
    ),
    "cache": (
        GEMINI,
        lambda c: c.caches.create(model="m", config={"contents": GEMINI.user(INVOICE)}),
    ),
    "inline batch": (
        GEMINI,
        lambda c: c.batches.create(model="m", src=[{"contents": [GEMINI.user(INVOICE, "Hi")]}]),
    ),
    "file batch": (GEMINI, lambda c: c.batches.create(model="m", src="files/1")),
    "interaction": (GEMINI, lambda c: c.interactions.create(model="m", input=[GOOGLE_IMAGE])),
}
WEBSOCKETS = {
    "responses": (CHAT, lambda c: c.responses.connect()),
    "realtime": (CHAT, lambda c: c.realtime.connect(model="m")),
    "live": (GEMINI, lambda c: c.live.connect(model="m")),
    "interactions": (GEMINI, lambda c: c.interactions.connect(id="1")),
}
HARMLESS = {
    "moderation": (CHAT, lambda c: c.moderations.create(input=[CHAT.image(BLANK)])),
    "upload": (CHAT, lambda c: c.files.create(file=BLANK, purpose="vision")),
    "upload in parts": (
        CHAT,
        lambda c: c.uploads.create(bytes=9, filename="a", mime_type="image/png", purpose="vision"),
    ),
    "attributes": (
        CHAT,
        lambda c: c.vector_stores.files.create("v", file_id="f", attributes={"type": "image"}),
    ),
    "metadata": (CHAT, lambda c: c.conversations.create(metadata={"mime_type": "image/png"})),
    "drawing": (
        GEMINI,
        lambda c: c.interactions.with_raw_response.create(
            model="m", input="Draw a cat", response_format={"type": "image"}
        ),
    ),
    "count": (
        MESSAGES,
        lambda c: c.messages.count_tokens(model="m", messages=[MESSAGES.user(BLANK)]),
    ),
    "text batch": (
        MESSAGES,
        lambda c: c.messages.batches.create(requests=batch_of(MESSAGES.user("Hi"))),
    ),
    "google count": (
        GEMINI,
        lambda c: c.models.count_tokens(model="m", contents=GEMINI.user(BLANK)),
    ),
    "text interaction": (
        GEMINI,
        lambda c: c.interactions.with_raw_response.create(model="m", input="Hi"),
    ),
}


@pytest.mark.parametrize(("api", "call"), UNGUARDABLE.values(), ids=UNGUARDABLE)
def test_a_route_that_cannot_be_guarded_raises(provider, guarded, api, call):
    with pytest.raises(UnguardableError):
        call(guarded(api))
    assert provider.requests == []
    provider.script = [400]
    with pytest.raises(Exception, match="Scripted failure"):
        call(guarded(api, enforce=False))


@pytest.mark.parametrize(("api", "connect"), WEBSOCKETS.values(), ids=WEBSOCKETS)
def test_a_websocket_raises(provider, guarded, api, connect):
    if connect is WEBSOCKETS["interactions"][1] and not hasattr(
        guarded(api, is_async=True).interactions, "connect"
    ):
        pytest.skip("This google-genai has no such route.")

    async def main():
        async with guarded(api, is_async=True) as client, connect(client):
            pass

    with pytest.raises(UnguardableError, match="WebSocket"):
        asyncio.run(main())
    assert provider.requests == []


@pytest.mark.parametrize(("api", "call"), HARMLESS.values(), ids=HARMLESS)
def test_a_route_that_answers_nothing_about_an_image_passes(provider, guarded, api, call):
    call(guarded(api))
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("api", "owner", "name"),
    [
        (CHAT, openai._base_client.SyncAPIClient, "_process_response"),
        (CHAT, openai._base_client.BaseClient, "_websocket_query_params"),
        (MESSAGES, anthropic._base_client.SyncAPIClient, "_copy_and_prepare"),
        (GEMINI, genai._api_client.BaseApiClient, "request_streamed"),
        (GEMINI, genai._api_client.BaseApiClient, "_build_request"),
    ],
    ids=wire.name,
)
def test_guard_raises_if_a_private_name_is_gone(guarded, monkeypatch, api, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(UnguardableError, match=name):
        guarded(api, enforce=False)
