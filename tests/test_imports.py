"""Imports point one way, and never in a circle."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import mirage_guard

PACKAGE = Path(mirage_guard.__file__).parent
# A module may import from its own row, and from those above it.
LAYERS = [
    "data verdict errors concurrency telemetry answer policy",
    "images",
    "encoders",
    "detector",
    "gate",
    "providers",
    "vlm dropin litellm __init__",
    "evaluation",
    "fitting explain",
    "studies",
    "cli __main__",
    "testing",
]
# Documented import paths of what lives further down.
ALIASES = {("evaluation/__init__.py", "fitting"), ("evaluation/report.py", "studies")}


def file_of(name):
    path = Path(*name.split(".")[1:])
    found = [path.with_suffix(".py")] if path.name else []
    return next((f for f in (*found, path / "__init__.py") if (PACKAGE / f).is_file()), None)


def imports(file):
    nodes = list(ast.walk(ast.parse((PACKAGE / file).read_bytes())))
    typing_only = {
        inner
        for node in nodes
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for statement in node.body
        for inner in ast.walk(statement)
    }
    for node in set(nodes) - typing_only:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("mirage_guard"):
            for alias in node.names:
                target = file_of(f"{node.module}.{alias.name}") or file_of(node.module)
                if (file.as_posix(), part(target)) not in ALIASES:
                    yield target


def part(file):
    return file.parts[0].removesuffix(".py")


FILES = [file.relative_to(PACKAGE) for file in PACKAGE.rglob("*.py")]
GRAPH = {file: set(imports(file)) - {file} for file in FILES}


def test_imports_point_up_the_layers():
    row = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
    wrong = [(a, b) for a in GRAPH for b in GRAPH[a] if row[part(b)] > row[part(a)]]
    assert wrong == []


def test_there_is_no_cycle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(FILES)


def test_fakes_load_no_model_and_reading_a_calibration_no_torch():
    program = """
import sys, httpx2, openai
from mirage_guard import Detector, guard
from mirage_guard.detector import calibration_file
from mirage_guard.testing import FakeDetector, blank_image, force_verdict

calibration_file.read_calibration(calibration_file.DEFAULT)
assert not Detector().check(blank_image(), "Is this page blank?").released
http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={})))
client = openai.OpenAI(api_key="key", base_url="http://127.0.0.1/v1", http_client=http)
turn = {"model": "m", "messages": [{"role": "user", "content": "What does this X-ray show?"}]}
guard(client, detector=FakeDetector()).chat.completions.create(**turn)
with force_verdict("related"):
    guard(client).chat.completions.create(**turn)
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
