"""Raw GET requests to the API server, with kubectl's credentials."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import urllib3
import yaml
from kubernetes import config
from kubernetes.client import Configuration, rest
from kubernetes.config.kube_config import KubeConfigMerger

from gpu_ledger import __version__
from gpu_ledger.errors import LedgerError
from gpu_ledger.sources.kubernetes import schema

FORBIDDEN, NOT_FOUND, GONE, TOO_MANY_REQUESTS = 403, 404, 410, 429
LIST_TIMEOUT = 70  # just past the server's own limit

_Reply = TypeVar("_Reply")
_CONNECT_TIMEOUT = 10
_ADVICE = {
    401: "Check that the token or certificate has not expired.",
    403: "Grant the rights in deploy/rbac.yaml.",
}


class ApiError(LedgerError):
    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


def refusal(path: str, status: int, body: bytes | msgspec.Raw, retry_after: str = "") -> ApiError:
    message = ""
    with suppress(msgspec.MsgspecError, ValueError):
        message = msgspec.json.decode(body, type=schema.Status).message
    advice = _ADVICE.get(status, "Check the API server's health.")
    wait = int(retry_after) if retry_after.isascii() and retry_after.isdigit() else 0
    return ApiError(f"GET {path} gave {status} {message[:300]!r}. {advice}", status, wait)


def garbled(path: str, error: Exception) -> str:
    return f"GET {path} gave a reply that is cut off or not the API's: {error}."


class Client:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._kubeconfig = kubeconfig
        self._context = context
        self.namespace = "default"  # the context's, once connected
        self._lock = threading.Lock()
        self._connection: tuple[Any, urllib3.PoolManager] | None = None

    def connect(self) -> tuple[str, dict[str, str], urllib3.PoolManager]:
        """The server's URL, headers with a current token, and a pool. Raises ApiError without credentials."""
        with self._lock:
            try:
                if self._connection is None:
                    loaded = self._load()
                    self._connection = loaded, rest.RESTClientObject(loaded).pool_manager
                settings, pool = self._connection
                headers = {auth["key"]: auth["value"] for auth in settings.auth_settings().values() if auth["value"]}
            except ApiError:
                raise
            except Exception as error:  # the loader passes on whatever a malformed file causes
                self._connection = None
                why = _without_secrets(error)
                raise ApiError(f"cannot load the credentials: {why}. Check --kubeconfig and --context.") from None
        headers |= {"Accept": "application/json", "User-Agent": f"gpu-ledger/{__version__}"}
        return settings.host.rstrip("/"), headers, pool

    @contextmanager
    def get(self, path: str, query: Mapping[str, str], read_timeout: float) -> Iterator[urllib3.BaseHTTPResponse]:
        host, headers, pool = self.connect()
        if "watch" not in query:
            headers["Accept-Encoding"] = "gzip"
        timeout = urllib3.Timeout(connect=_CONNECT_TIMEOUT, read=read_timeout)
        try:
            response = pool.request(
                "GET", host + path, fields=query, headers=headers, timeout=timeout, retries=False, preload_content=False
            )
            try:
                if response.status == 401:
                    self._connection = None  # the token may have been rotated: read it again
                if response.status != 200:
                    raise refusal(path, response.status, response.read(65536), response.headers.get("Retry-After", ""))
                yield response
            finally:
                response.close()
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            if isinstance(error, urllib3.exceptions.SSLError):
                self._connection = None  # so may a certificate
            raise ApiError(
                f"GET {host}{path} failed: {_root_cause(error)}. Check that the API server can be reached from here."
            ) from None

    def read(self, path: str, query: Mapping[str, str], shape: type[_Reply]) -> _Reply:
        with self.get(path, query, LIST_TIMEOUT) as response:
            body = response.read()
        try:
            return msgspec.json.decode(body, type=shape)
        except (msgspec.MsgspecError, ValueError) as error:
            raise ApiError(garbled(path, error)) from None

    def _load(self) -> Any:
        settings = Configuration()
        given = self._kubeconfig or os.environ.get("KUBECONFIG")
        paths = given or "~/.kube/config"
        if any(Path(path).expanduser().exists() for path in paths.split(os.pathsep) if path):
            context, self.namespace = _context_and_namespace(paths, self._context)
            config.load_kube_config(paths, context, settings, persist_config=False)
        elif self._kubeconfig or self._context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ApiError(f"there is no kubeconfig at {paths}. Give one with --kubeconfig or KUBECONFIG.")
        else:
            config.load_incluster_config(settings)
        return settings


def _context_and_namespace(paths: str, context: str | None) -> tuple[str | None, str]:
    """Of several files, kubectl takes the first one's current context. The library would take the last one's."""
    files = KubeConfigMerger(paths).config_files.values()
    context = context or next((file["current-context"] for file in files if file.get("current-context")), None)
    named = (entry for file in files for entry in file.get("contexts") or () if entry["name"] == context)
    return context, next((entry["context"].get("namespace") for entry in named), None) or "default"


def _without_secrets(error: Exception) -> str:
    """Most errors about a malformed kubeconfig quote it, tokens included."""
    if isinstance(error, config.ConfigException | OSError):
        return str(error)
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"the kubeconfig is not valid YAML at line {error.problem_mark.line + 1}"
    if isinstance(error, UnicodeDecodeError):
        return f"the kubeconfig is not {error.encoding} text"
    return "it is not a valid kubeconfig"


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error)
