"""The providers' HTTP client: rate limiting, retries, size limits, and restrictions on hosts and tokens."""

import ipaddress
import socket
import threading
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import httpx
import tenacity
from pydantic import BaseModel, ValidationError

from streetrisk.errors import TooLargeError
from streetrisk.inference.image.reader import MAX_IMAGE_BYTES
from streetrisk.providers.base import FatalProviderError, ProviderError
from streetrisk.settings import Settings

_SOCKET_TIMEOUT_S = 60
_RESPONSE_TIMEOUT_S = 600
_MAX_JSON_BYTES = 64 * 2**20
_MAX_REDIRECTS = 5


class _RetryableError(Exception):
    """An attempt failed. The message is a clause that describes the cause."""


class HttpClient:
    """A thread-safe client for one service."""

    def __init__(
        self,
        settings: Settings,
        *,
        service_name: str,
        default_url: str,
        token_scheme: str,
        is_transient_error: Callable[[bytes], bool] = lambda _: False,
        is_token_error: Callable[[bytes], bool] = lambda _: False,
    ) -> None:
        """Create a client. The two predicates classify an error's body, if the service's statuses are misleading."""
        self.base_url = httpx.URL(str(settings.imagery_url or default_url).rstrip("/") + "/")
        self._settings = settings
        self._service_name = service_name
        self._is_transient_error = is_transient_error
        self._is_token_error = is_token_error
        self._authorisation_headers = _build_authorisation_headers(settings, token_scheme)
        self._trusted_origins = {get_origin(self.base_url)} | {
            origin.strip().rstrip("/").lower() for origin in settings.imagery_trusted_origins.split(",")
        }
        self._client = httpx.Client(timeout=_SOCKET_TIMEOUT_S, headers={"User-Agent": "streetrisk"})
        self._request_interval_s = 1 / settings.imagery_requests_per_s
        self._next_request_time = 0.0
        self._rate_limit_lock = threading.Lock()
        self._closed_event = threading.Event()

    def get_json[Response: BaseModel](
        self, url: str, response_model: type[Response], query: Mapping[str, Any] | None = None
    ) -> Response:
        """Request an API URL. A response that does not match `response_model` is an error, never an empty result."""

        def request_and_parse() -> Response:
            content = self._get_content(self._resolve_url(url, query), _MAX_JSON_BYTES, is_api=True)
            try:
                return response_model.model_validate_json(content)
            except ValidationError:
                raise _RetryableError("the response does not have the documented format") from None

        return self._call_with_retries(request_and_parse)

    def download_file(self, url: str) -> bytes:
        request_file = partial(self._get_content, self._resolve_url(url), MAX_IMAGE_BYTES, is_api=False)
        return self._call_with_retries(request_file)

    def close(self) -> None:
        self._closed_event.set()
        self._client.close()

    def _resolve_url(self, url: str, query: Mapping[str, Any] | None = None) -> httpx.URL:
        try:
            absolute_url = self.base_url.join(url)
            return absolute_url.copy_merge_params(query) if query else absolute_url
        except httpx.InvalidURL, ValueError:
            raise ProviderError(f"{self._service_name} returned a link that is not a valid URL.") from None

    def _call_with_retries[Result](self, send_request: Callable[[], Result]) -> Result:
        max_attempts = self._settings.imagery_attempts
        initial_wait_s = self._settings.imagery_retry_wait_s
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_RetryableError),
            stop=tenacity.stop_after_attempt(max_attempts),
            wait=tenacity.wait_exponential(initial_wait_s) + tenacity.wait_random(0, initial_wait_s),
            sleep=self._sleep_unless_closed,
            reraise=True,
        )
        try:
            return retrying(send_request)
        except _RetryableError as error:
            raise ProviderError(f"{self._service_name} failed after {max_attempts} attempts: {error}.") from None

    def _sleep_unless_closed(self, duration_s: float) -> None:
        if self._closed_event.wait(max(duration_s, 0)):
            raise ProviderError(f"The request to {self._service_name} was cancelled.")

    def _wait_for_rate_limit(self) -> None:
        while True:
            with self._rate_limit_lock:
                wait_s = self._next_request_time - time.monotonic()
                if wait_s <= 0 and not self._closed_event.is_set():
                    self._next_request_time = time.monotonic() + self._request_interval_s
                    return
            self._sleep_unless_closed(wait_s)

    def _get_content(self, url: httpx.URL, max_bytes: int, *, is_api: bool) -> bytes:
        """Send one GET request. Redirects are followed here, so that each target's origin is checked."""
        for _ in range(_MAX_REDIRECTS + 1):
            self._check_origin(url)
            self._wait_for_rate_limit()
            # The token is sent in a header, which logs omit, and only to the configured origin.
            headers = self._authorisation_headers if get_origin(url) == get_origin(self.base_url) else {}
            try:
                with self._client.stream("GET", url, headers=headers) as response:
                    if response.next_request:
                        url = response.next_request.url
                        continue
                    content = self._read_body(response, max_bytes)
            except httpx.InvalidURL:
                raise ProviderError(f"{self._service_name} redirected to an invalid URL.") from None
            except httpx.RequestError as error:
                raise _RetryableError(f"the connection to {url.host} failed ({type(error).__name__})") from None
            self._check_status(response, content, is_api=is_api)
            return content
        raise ProviderError(f"{self._service_name} redirected more than {_MAX_REDIRECTS} times.")

    def _read_body(self, response: httpx.Response, max_bytes: int) -> bytes:
        content = bytearray()
        deadline = time.monotonic() + _RESPONSE_TIMEOUT_S
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > max_bytes:
                raise TooLargeError(f"The response of {self._service_name} exceeds the limit of {max_bytes >> 20} MB.")
            if time.monotonic() > deadline:
                raise _RetryableError(f"the response took more than {_RESPONSE_TIMEOUT_S} s")
        return bytes(content)

    def _check_status(self, response: httpx.Response, content: bytes, *, is_api: bool) -> None:
        """Raise unless the response is a non-empty success. No message quotes the body, which can echo the token."""
        status = response.status_code
        if response.is_success:
            if not content:
                raise _RetryableError("the response was empty")
            return
        if status in (408, 429) or response.is_server_error or self._is_transient_error(content):
            self._apply_retry_after(response.headers.get("Retry-After", ""))
            raise _RetryableError(f"the service is unavailable or rate-limited (HTTP {status})")
        if is_api and (status in (401, 403) or self._is_token_error(content)):
            raise FatalProviderError(
                f"{self._service_name} denied access (HTTP {status}). Check STREETRISK_IMAGERY_TOKEN."
            )
        request_type = "query" if is_api else "download"
        hint = " Check STREETRISK_IMAGERY_URL." if is_api and status == 404 else ""
        raise ProviderError(f"{self._service_name} returned HTTP {status} for a {request_type}.{hint}")

    def _apply_retry_after(self, header_value: str) -> None:
        """Delay the next request of all threads."""
        wait_s = _parse_retry_after(header_value)
        if wait_s > self._settings.imagery_longest_wait_s:
            raise FatalProviderError(
                f"{self._service_name} sent a Retry-After of {wait_s:,.0f} s, and STREETRISK_IMAGERY_LONGEST_WAIT_S is "
                f"{self._settings.imagery_longest_wait_s:g}. Try again after that time."
            )
        with self._rate_limit_lock:
            self._next_request_time = max(self._next_request_time, time.monotonic() + wait_s)

    def _check_origin(self, url: httpx.URL) -> None:
        """Reject links into the operator's network (SSRF), because anyone can publish to a catalogue."""
        origin = get_origin(url)
        if origin not in self._trusted_origins and (url.scheme != "https" or _is_private_host(url.host)):
            raise ProviderError(
                f"{self._service_name} links to {origin[:200]}, which is not a public HTTPS address. If you trust it, "
                "add it to STREETRISK_IMAGERY_TRUSTED_ORIGINS."
            )


def get_origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _build_authorisation_headers(settings: Settings, token_scheme: str) -> dict[str, str]:
    token = settings.imagery_token.get_secret_value().strip() if settings.imagery_token else ""
    if not (token.isascii() and token.isprintable()):
        raise FatalProviderError("STREETRISK_IMAGERY_TOKEN has a character that is not printable ASCII. Copy it again.")
    return {"Authorization": f"{token_scheme} {token}"} if token else {}


def _parse_retry_after(header_value: str) -> float:
    """Return the delay in seconds for a number of seconds or an HTTP date, and 0 for any other value."""
    try:
        if header_value.isdecimal():
            return int(header_value)
        return (parsedate_to_datetime(header_value) - datetime.now(UTC)).total_seconds()
    except ValueError, TypeError:
        return 0


def _is_private_host(host: str) -> bool:
    try:
        addresses = [socket_address[0] for *_, socket_address in socket.getaddrinfo(host, None)]
        return not all(ipaddress.ip_address(address).is_global for address in addresses)
    except OSError, ValueError:
        # Behind a proxy, a name may resolve only there. Without one, the request itself will fail.
        return False
