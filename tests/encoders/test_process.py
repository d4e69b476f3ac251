"""Ctrl-C, the exit and forks, each in a process of its own."""

import multiprocessing
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")

START = """
import atexit, os, signal, sys, threading, time
from PIL import Image
from mirage_guard import Detector

detector, question = Detector("fast", device="cpu"), "What is the total on this receipt?"
pages = [Image.effect_mandelbrot((256, 256), (-2, -1, 1, 1 + n / 50), 50) for n in range(60)]

def when_encoding(action):
    encoder = detector.scorer.runner.encoder
    embed = encoder.embed_images
    def first(images):
        encoder.embed_images = embed
        action()
        return embed(images)
    encoder.embed_images = first
"""


def run(program, before=""):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", before + START + program]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_ctrl_c_during_a_check_is_a_plain_interrupt():
    ended = run("""
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
when_encoding(lambda: os.kill(os.getpid(), signal.SIGINT))
try:
    detector.check(pages, question)
except KeyboardInterrupt:
    sys.exit(130)
""")
    assert (ended.returncode, ended.stderr) == (130, "")


def test_the_process_may_exit_while_a_daemon_thread_checks_and_an_exit_handler_may_check():
    handler = """
import atexit
atexit.register(lambda: print(detector.check(pages[-1], question).checked))
"""
    ended = run(
        """
when_encoding((busy := threading.Event()).set)
threading.Thread(target=detector.check, args=(pages, question), daemon=True).start()
busy.wait()
""",
        before=handler,
    )
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "True\n", "")


@pytest.mark.parametrize("module", ["torch", "mirage_guard.encoders.loading"])
def test_a_child_forked_during_another_threads_load_can_check(module):
    ended = run(f"""
loader = threading.Thread(target=lambda: detector.scorer)
loader.start()
while "{module}" not in sys.modules:
    time.sleep(0.001)
time.sleep(0.3)
if not os.fork():
    signal.alarm(200)
    print(detector.check(pages[0], question).checked, flush=True)
    os._exit(0)
os.wait()
print(detector.check(pages[0], question).checked)
""")
    assert ended.stdout == "True\nTrue\n", ended.stderr


def test_a_process_forked_after_loading_can_check(detector, drawings):
    if detector.scorer.runner.encoder.runtime.device.type != "cpu":
        pytest.skip("a GPU context does not survive a fork")
    image, question = drawings["menu"].rotate(3), "Which dish on this menu is the cheapest?"
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()
    child = fork.Process(target=lambda: results.put(detector.check(image, question)), daemon=True)
    child.start()
    assert results.get(timeout=120) == detector.check(image, question)
