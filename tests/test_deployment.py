"""The deployment examples, in the real servers that they are written for."""

import io
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pandas
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

ROOT = Path(__file__).parent.parent
FITTING, CLASHING = "What is the total on this invoice?", "Is the left lung clear on this X-ray?"


@pytest.mark.skipif(sys.platform == "win32", reason="gunicorn needs fork")
def test_preloaded_gunicorn_workers_check_as_we_do(detector, drawings):
    drawings["invoice"].save(file := io.BytesIO(), "PNG")
    questions = [FITTING, CLASHING] * 4
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [
            sys.executable,
            "-m",
            "gunicorn",
            "--preload",
            "--workers",
            "3",
            "--timeout",
            "120",
        ]
        command += ["--bind", f"fd://{listener.fileno()}", "examples.serve_with_gunicorn:app"]
        server = subprocess.Popen(command, cwd=ROOT, pass_fds=[listener.fileno()])

    def post(question):
        query = {"question": question}
        return httpx2.post(url, content=file.getvalue(), params=query, timeout=300).json()

    try:
        with ThreadPoolExecutor(4) as pool:
            served = list(pool.map(post, questions))
    finally:
        server.terminate()
        server.wait()
    assert [verdict["released"] for verdict in served] == [True, False] * 4
    assert served[0]["p_related"] == pytest.approx(
        detector.check(file, FITTING).p_related, abs=0.02
    )


def test_ray_screens_a_table(detector, drawings, tmp_path):
    drawings["invoice"].save(image := tmp_path / "invoice.png")
    rows = {
        "image": [image, image, tmp_path / "gone.png"],
        "question": [FITTING, CLASHING, FITTING],
    }
    pandas.DataFrame(rows).to_csv(tmp_path / "pairs.csv", index=False)
    # Without this file Ray asks the clouds' metadata addresses, even with statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    on_loopback = {
        "HOME": str(tmp_path),
        "HF_HUB_CACHE": HF_HUB_CACHE,
        "RAY_ADDRESS": "local",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    command = [sys.executable, ROOT / "examples/screen_with_ray.py", "pairs.csv", tmp_path / "out"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | on_loopback, check=True, timeout=600)

    reasons = pandas.read_parquet(tmp_path / "out")["reason"]
    assert list(reasons) == ["local_match", "local_mismatch", "no_image"]
