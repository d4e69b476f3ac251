"""Any failure is one line and exit status 2, since 1 means a refusal."""

import logging
import os
import re
import sys
from collections.abc import Callable
from functools import wraps

import typer

from mirage_guard.cli.output import ERROR, PIPE_CLOSED, warn
from mirage_guard.errors import MirageGuardError

_MAX_CHARACTERS = 400
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[\w.%-]+=[^\s'\"]*")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET")


def plain_errors(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(*args: object, **kwargs: object) -> None:
        log, handler = logging.getLogger("mirage_guard"), _Warnings(logging.WARNING)
        log.addHandler(handler)
        try:
            command(*args, **kwargs)
        except typer.Exit, typer.Abort:
            raise
        except BrokenPipeError:
            for stream in (sys.stdout, sys.stderr):  # or the flush at the exit would fail too
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            raise typer.Exit(PIPE_CLOSED) from None
        except Exception as error:
            warn(f"Error: {describe(error)}")
            raise typer.Exit(ERROR) from None
        finally:
            log.removeHandler(handler)

    return run


def describe(error: Exception) -> str:
    message = " ".join(str(error).split())
    if isinstance(error, MirageGuardError):
        return message
    # A server's message may repeat what it was sent.
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 8:
            message = message.replace(value, "***")
    return f"{type(error).__name__}: {_URL_SECRETS.sub('', message[:_MAX_CHARACTERS])}"


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not str(record.msg).startswith("No usable image"):  # The verdict says the same.
            warn(f"Warning: {record.getMessage()}")
