"""A WSGI service whose workers share one copy of the weights.

gunicorn --preload --workers 2 examples.serve_with_gunicorn:app
curl --data-binary @invoice.png "localhost:8000/?question=What+is+the+total"
"""

import json
from collections.abc import Iterable
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

from mirage_guard import Detector

# With --preload this runs once, before the fork. A GPU can't be shared across one.
detector = Detector(device="cpu").load()


def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    image = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    question = parse_qs(environ["QUERY_STRING"]).get("question", [""])[0]
    verdict = detector.check(image, question)
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(verdict.to_dict()).encode()]
