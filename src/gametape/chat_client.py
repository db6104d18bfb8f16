"""Chat completions from an OpenAI-compatible server."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import requests
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, field_validator
from requests.adapters import HTTPAdapter, Retry

from gametape.episode import Message
from gametape.errors import GametapeError
from gametape.settings import Settings

# This many failures in a row indicate a server problem, not bad requests.
MAX_CONSECUTIVE_FAILURES = 20
_FATAL_STATUSES = {
    401: "the key was rejected",
    403: "the key was rejected",
    404: "no such path or model",
}


class EndpointOptions(Settings):
    url: str
    model: str
    key_variable: str | None = None
    timeout: PositiveFloat = 60.0
    retries: NonNegativeInt = 4
    concurrency: PositiveInt = 8
    request: dict[str, Any] = {}

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("the URL must begin with http:// or https://")
        if parts.username or parts.password:
            raise ValueError("settings are logged, so put the key in key_variable")
        return url

    @field_validator("key_variable")
    @classmethod
    def _check_key_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("give the name of an environment variable, not the key itself")
        return name


class _RequestError(Exception):
    """Never includes the server's message, which could quote the key or the conversation."""


class ChatClient:
    def __init__(self, options: EndpointOptions) -> None:
        self._options, parts = options, urlsplit(options.url)
        path = parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._url, self.name = parts._replace(path=path).geturl(), parts.netloc
        self._key = self._read_key(options.key_variable) if options.key_variable else None
        retry = Retry(
            options.retries,
            allowed_methods=["POST"],
            status_forcelist=[408, 409, 429, 500, 502, 503, 504],
            backoff_factor=0.5,
            raise_on_status=False,
        )
        self._session = requests.Session()
        self._session.mount(
            f"{parts.scheme}://", HTTPAdapter(pool_maxsize=options.concurrency, max_retries=retry)
        )
        self._failure_count = 0

    def request_completions(
        self, conversations: Sequence[Sequence[Message]]
    ) -> Iterator[list[tuple[int, str | None]]]:
        """Yield batches of (conversation index, reply or None), in order of completion."""
        pending, concurrency = enumerate(conversations), self._options.concurrency
        with ThreadPoolExecutor(concurrency) as pool:
            running: dict[Future[str], int] = {}
            while True:
                for i, messages in islice(pending, concurrency - len(running)):
                    running[pool.submit(self._post_request, messages)] = i
                if not running:
                    return
                done, _ = wait(running, return_when=FIRST_COMPLETED)
                errors = [error for future in done if (error := future.exception())]
                yield [(running.pop(f), None if f.exception() else f.result()) for f in done]
                self._failure_count = (
                    self._failure_count + len(errors) if len(errors) == len(done) else 0
                )
                for error in errors:
                    if not isinstance(error, _RequestError):
                        raise error
                    if self._failure_count >= MAX_CONSECUTIVE_FAILURES:
                        raise GametapeError(f"{self.name} keeps failing: {error}")

    def _post_request(self, messages: Sequence[Message]) -> str:
        body = {"model": self._options.model, "messages": messages, **self._options.request}
        try:
            response = self._session.post(
                self._url,
                json=body,
                auth=self._add_authorization,
                timeout=self._options.timeout,
                allow_redirects=False,  # conversations go only to the configured URL
            )
        except requests.RequestException as error:
            raise _RequestError(type(error).__name__) from None
        if (status := response.status_code) in _FATAL_STATUSES:
            raise GametapeError(f"{self.name} returned status {status}: {_FATAL_STATUSES[status]}")
        try:
            text = response.json()["choices"][0]["message"]["content"] if status == 200 else None
        except (ValueError, LookupError, TypeError):
            text = None
        if not isinstance(text, str):
            raise _RequestError(f"status {status} with no reply")
        return text

    def _add_authorization(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    @staticmethod
    def _read_key(variable: str) -> str:
        key = os.environ.get(variable, "").strip()
        # The HTTP library would quote a malformed key in its error.
        if not (key and key.isascii() and key.isprintable()):
            raise GametapeError(f"the environment variable {variable} does not hold a key")
        return key
