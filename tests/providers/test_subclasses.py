"""An application's own subclass of OpenAI's or Anthropic's client."""

import asyncio
import gc

import anthropic
import openai
import pytest

from mirage_guard import REFUSAL, GuardedVLM, Reason, guard, verdict_of
from mirage_guard.errors import UnguardableError
from mirage_guard.testing import FakeDetector
from tests.providers.clients import BLANK, INVOICE, QUESTION, collected, make_client, resolved
from tests.providers.wire import CHAT, MESSAGES

KINDS = {"openai": CHAT, "azure": CHAT, "anthropic": MESSAGES, "bedrock": MESSAGES}
KINDS["vertex"] = MESSAGES
CLASSES = ("OpenAI", "AzureOpenAI", "Anthropic", "AnthropicBedrock", "AnthropicVertex")


class Tenant:
    @property
    def default_headers(self):
        return {**super().default_headers, "x-tenant": self.tenant}


class Required(Tenant):
    """`with_options` fails."""

    def __init__(self, tenant, **options):
        super().__init__(**options)
        self.tenant = tenant
        self.shortcut = self.messages if hasattr(self, "messages") else self.chat.completions


class Optional(Required):
    """`with_options` forgets the tenant."""

    def __init__(self, tenant="default", **options):
        super().__init__(tenant, **options)


@pytest.fixture
def subclassed(provider, monkeypatch):
    def subclassed(mixin, kind="openai", is_async=False):
        name = "Async" * is_async + CLASSES[list(KINDS).index(kind)]
        sdk = openai if KINDS[kind] is CHAT else anthropic
        with monkeypatch.context() as patch:
            patch.setattr(sdk, name, type("Ours", (mixin, getattr(sdk, name)), {}))
            return make_client(kind, provider.url, is_async, tenant="acme")

    return subclassed


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mixin", [Required, Optional])
def test_it_is_guarded_and_probed_with_its_own_state(provider, subclassed, mixin, kind, is_async):
    api, original = KINDS[kind], subclassed(mixin, kind, is_async)
    detector, blank = FakeDetector(unsure=True), api.user(BLANK, QUESTION)

    async def main():
        assert api.answer(await resolved(api.create(original, blank))) == provider.answer
        client = guard(guard(original), detector=detector)
        assert isinstance(client, type(original))
        for each in (client, client.with_options(timeout=5)):
            assert api.answer(await resolved(api.create(each, blank))) == REFUSAL
        events = await collected(client.shortcut.create(**api.arguments([blank]), stream=True))
        assert "".join(map(api.piece, events)) == REFUSAL
        response = await resolved(api.create(client, api.user(INVOICE, QUESTION)))
        answer = await GuardedVLM(original, "m", detector=detector).aask(INVOICE, QUESTION)
        assert verdict_of(response).reason is answer.verdict.reason is Reason.PROBE_MATCH

    asyncio.run(main())
    assert [request.headers["x-tenant"] for request in provider.requests] == ["acme"] * 5


def test_a_helper_that_would_go_around_the_guard_is_an_error(subclassed):
    class Helped(Required):
        def __init__(self, tenant, **options):
            super().__init__(tenant, **options)
            self.ask = lambda **arguments: self.chat.completions.create(**arguments)

    with pytest.raises(UnguardableError, match=r"Ours\.ask"):
        guard(subclassed(Helped))


def test_a_copy_that_is_collected_closes_no_connections(subclassed):
    class Closing(Required):
        def __del__(self):
            if hasattr(self, "tenant"):
                self.close()

    original = subclassed(Closing)
    guard(original)
    gc.collect()
    assert not original.is_closed()
