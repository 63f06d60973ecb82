"""Queries to Prometheus, or to a store with its API."""

import base64
import http.client
import json
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar
from urllib.parse import unquote, urlencode, urlsplit

import msgspec

from gpu_ledger import __version__
from gpu_ledger.errors import LedgerError, UsageError
from gpu_ledger.sources.web import NoRedirects

_MAX_REPLY_MIB = 512
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ADVICE = {
    401: "Check --prometheus-token, --prometheus-basic-auth and --prometheus-tenant.",
    403: "Check that these credentials may run queries.",
    404: "Give the URL that /api/v1/query is under, such as http://localhost:9090 or, for Mimir, .../prometheus.",
}


class PrometheusError(LedgerError):
    pass


class Row(msgspec.Struct, frozen=True):
    metric: dict[str, str]
    value: tuple[float, str]  # when it was evaluated, and the number


class RangeRow(msgspec.Struct, frozen=True):
    metric: dict[str, str]
    values: list[tuple[float, str]]


_Result = TypeVar("_Result")


class _Data(msgspec.Struct, Generic[_Result]):
    result: list[_Result]


class _Reply(msgspec.Struct, Generic[_Result]):
    data: _Data[_Result] | None = None
    error: str = ""


def matchers_for(labels: Iterable[tuple[str, str]]) -> str:
    return ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels)


class Prometheus:
    def __init__(
        self, url: str, token: str | None, basic_auth: str | None, ca: str | None, tenant: str | None, timeout: float
    ) -> None:
        self._timeout = timeout
        parts = urlsplit(url)
        in_url, _, host = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        basic_auth = basic_auth or unquote(in_url)
        if token and basic_auth:
            raise UsageError("give Prometheus a bearer token or basic authentication, not both")
        self._headers = {"User-Agent": f"gpu-ledger/{__version__}"}
        if token:
            self._headers["Authorization"] = f"Bearer {token.removeprefix('Bearer ')}"
        if basic_auth:
            self._headers["Authorization"] = f"Basic {base64.b64encode(basic_auth.encode()).decode()}"
        if tenant:
            self._headers["X-Scope-OrgID"] = tenant
        try:
            trust = ssl.create_default_context(cafile=ca)
        except OSError as error:
            raise UsageError(f"--prometheus-ca: cannot load PEM certificates from {ca}: {error}") from None
        proxies = urllib.request.ProxyHandler({} if parts.hostname in _LOOPBACK else None)
        self._opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=trust), NoRedirects)

    def query(self, expression: str, at: float | None) -> list[Row]:
        return self._ask("query", {"query": expression} | ({} if at is None else {"time": f"{at:.3f}"}), _Reply[Row])

    def query_range(self, expression: str, start: float, end: float, step: float) -> list[RangeRow]:
        query = {"query": expression, "start": f"{start:.3f}", "end": f"{end:.3f}", "step": f"{step * 1000:.0f}ms"}
        return self._ask("query_range", query, _Reply[RangeRow])

    def _ask(self, path: str, query: Mapping[str, str], shape: type[_Reply[_Result]]) -> list[_Result]:
        request = urllib.request.Request(f"{self.url}/api/v1/{path}?{urlencode(query)}", headers=self._headers)
        try:
            with self._opener.open(request, timeout=self._timeout) as response:
                body = response.read(_MAX_REPLY_MIB * 2**20)
        except urllib.error.HTTPError as refusal:
            with refusal:
                raise PrometheusError(f"{self.url} gave {refusal.code} {refusal.reason}. {_advice(refusal)}") from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            untrusted = isinstance(cause, ssl.SSLCertVerificationError)
            advice = "Give its CA with --prometheus-ca." if untrusted else "Check --prometheus-url."
            raise PrometheusError(f"{self.url} cannot be read: {cause}. {advice}") from None
        with suppress(msgspec.MsgspecError, ValueError):
            if data := msgspec.json.decode(body, type=shape).data:
                return data.result
        raise PrometheusError(f"{self.url} gave a reply that is cut off or not Prometheus's. {_ADVICE[404]}")


def _advice(refusal: urllib.error.HTTPError) -> str:
    if 300 <= refusal.code < 400:
        return "Redirects are not followed: give the final URL, or the credentials that its login page wants."
    with suppress(msgspec.MsgspecError, ValueError, OSError, http.client.HTTPException):
        if refusal.code not in _ADVICE and (said := msgspec.json.decode(refusal.read(65536), type=_Reply).error):
            return f"It says {said[:300]!r}."
    return _ADVICE.get(refusal.code, "Check its health.")
