"""A copy of one kind of object, kept current by listing and then watching."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

import msgspec

from gpu_ledger.sources.kubernetes import schema
from gpu_ledger.sources.kubernetes.client import ApiError, Client, refusal
from gpu_ledger.sources.kubernetes.decode import Json, UndecodableError, identity

log = logging.getLogger(__name__)

_Record = TypeVar("_Record")
_Key = tuple[str, str]
_PAGES = msgspec.json.Decoder(schema.Page)
_EVENTS = msgspec.json.Decoder(schema.Event)
_GONE = 410


class Timing(msgspec.Struct, frozen=True):
    page_size: int = 500
    list_timeout: float = 70  # just past the server's own limit
    # The server ends each watch after about this long. Silence for `slack` longer is a dead connection.
    watch_seconds: int = 60
    slack: float = 10
    first_backoff: float = 0.5
    max_backoff: float = 30
    max_retry_after: float = 300


class Snapshot(msgspec.Struct, Generic[_Record], frozen=True):
    records: tuple[_Record, ...]
    current: bool
    problem: str  # can be set while current: some object could not be decoded
    heard: float | None  # when the server last vouched for the records


class Watch(Generic[_Record]):
    def __init__(
        self,
        client: Client,
        path: str,
        decode: Callable[[Json], _Record],
        query: Mapping[str, str] | None = None,
        timing: Timing = Timing(),  # noqa: B008 (frozen)
    ) -> None:
        self._client = client
        self._path = path
        self._decode = decode
        self._query = dict(query or {})
        self._timing = timing
        self._lock = threading.Lock()
        self._objects: dict[_Key, _Record | UndecodableError] = {}
        self._version = ""  # empty when a list is needed
        self._heard: float | None = None
        self._failures = 0
        self._problem = f"{path} has not been listed yet."
        self._stopped = threading.Event()
        self.tried = threading.Event()  # set once the first list has succeeded or failed

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"watch {self._path}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def snapshot(self) -> Snapshot[_Record]:
        with self._lock:
            objects, problem, heard = list(self._objects.values()), self._problem, self._heard
        records = tuple(item for item in objects if not isinstance(item, UndecodableError))
        if not problem and len(records) < len(objects):
            error = next(item for item in objects if isinstance(item, UndecodableError))
            return Snapshot(records, True, f"{error}. Please report this as a bug.", heard)
        return Snapshot(records, not problem, problem, heard)

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                if not self._version:
                    self._list()
                self._watch()
            except ApiError as error:
                if error.status == _GONE:
                    self._version = ""
                self._back_off(str(error), error.retry_after)
            except (msgspec.MsgspecError, ValueError) as error:
                self._version = ""
                self._back_off(f"GET {self._path} gave a reply that is cut off or not the API's: {error}.")
            except Exception as error:  # a dead thread would leave old records looking current
                log.exception("the watch of %s failed", self._path)
                self._version = ""
                self._back_off(f"the watch of {self._path} failed: {error!r}. Please report this as a bug.")

    def _back_off(self, problem: str, retry_after: float = 0) -> None:
        timing = self._timing
        self._failures += 1
        # One dropped connection or expired version is routine, and is mended within a second.
        if self._failures > 1 or self._heard is None or retry_after > timing.slack:
            with self._lock:
                self._problem = problem
        self.tried.set()
        ceiling = min(timing.first_backoff * 2 ** min(self._failures - 1, 20), timing.max_backoff)
        # Jitter keeps a fleet of agents from coming back in step.
        self._stopped.wait(min(retry_after, timing.max_retry_after) + random.uniform(ceiling / 2, ceiling))

    def _list(self) -> None:
        objects: dict[_Key, _Record | UndecodableError] = {}
        query = self._query | {"limit": str(self._timing.page_size)}
        while True:
            with self._client.get(self._path, query, self._timing.list_timeout) as response:
                page = _PAGES.decode(response.read())
            for raw in page.items or ():
                found = identity(raw)
                objects[found.namespace, found.name] = self._record(raw)
            if not page.metadata.continue_token:
                break
            query["continue"] = page.metadata.continue_token
        with self._lock:
            self._objects = objects
        self._version = page.metadata.resource_version
        # The count of failures stands until a watch works too, or a server that only lists would be listed flat out.
        self._vouch()
        self.tried.set()

    def _watch(self) -> None:
        # After a failure, only a short watch that runs to its end shows that we have caught up.
        recovering = self._failures > 0
        usual = self._timing.watch_seconds
        seconds = 1 if recovering else random.randint((usual + 1) // 2, usual)
        query = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        began, version = time.monotonic(), self._version
        with self._client.get(self._path, query, seconds + self._timing.slack) as response:
            for line in _lines(response.stream(65536)):
                self._apply(_EVENTS.decode(line))
                if self._stopped.is_set():
                    return
                if not recovering:
                    self._vouch()
        if self._version == version and time.monotonic() - began < 0.5:
            raise ApiError(f"the watch of {self._path} was closed at once. Check any proxy before the API server.")
        self._failures = 0
        self._vouch()

    def _apply(self, event: schema.Event) -> None:
        if event.type == "ERROR":
            self._version = ""
            raise refusal(self._path, msgspec.json.decode(event.object, type=schema.Status).code, event.object)
        found = identity(event.object)
        key = found.namespace, found.name
        with self._lock:
            if event.type == "DELETED":
                self._objects.pop(key, None)
            elif event.type != "BOOKMARK":
                self._objects[key] = self._record(event.object)
        self._version = found.resource_version

    def _record(self, raw: Json) -> _Record | UndecodableError:
        try:
            return self._decode(raw)
        except UndecodableError as error:
            return UndecodableError(*error.args)  # without its traceback, which would keep the whole page alive

    def _vouch(self) -> None:
        with self._lock:
            self._heard, self._problem = time.time(), ""


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(None, lines)
    if rest.strip():
        yield rest
