from dataclasses import dataclass

import pytest

from mirage_guard.cli import main
from tests.evaluation.conftest import folder  # noqa: F401
from tests.evaluation.toy import ColourDetector
from tests.fake_provider import FakeProvider


@dataclass
class Run:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(folder, monkeypatch, capsys):  # noqa: F811
    """Runs the command in the folder of cards, with the real detector."""
    monkeypatch.chdir(folder)

    def run(*args):
        with pytest.raises(SystemExit) as caught:
            main([str(arg) for arg in args])
        return Run(caught.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def toy_detector(monkeypatch):
    monkeypatch.setattr("mirage_guard.cli.options.detector_from", lambda *_: ColourDetector())


@pytest.fixture
def provider(monkeypatch):
    with FakeProvider() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        yield provider
