"""Parsers for the values of settings. Each raises ValueError with what it expected."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|[smhd]) ?"


def boolean(text: str) -> bool:
    if text.lower() in ("true", "yes", "on", "1"):
        return True
    if text.lower() in ("false", "no", "off", "0"):
        return False
    raise ValueError("expected true or false")


def duration(text: str) -> float:
    """Seconds. A bare number is refused, because minutes are as likely to be meant."""
    if text != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError("expected a duration with its unit, such as 90s, 5m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_DURATION_PART, text))


def duration_between(least: str, most: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not duration(least) <= (seconds := duration(text)) <= duration(most):
            raise ValueError(f"expected a duration from {least} to {most}")
        return seconds

    return parse


def address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|((?:[A-Za-z0-9_-]{1,63}\.?)*+)):([0-9]{1,5})", text)
    if match is None or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:9842, or :9842 for every address")
    return match[1] or match[2], int(match[3])


def node_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", text):
        raise ValueError("expected a node's name as `kubectl get nodes` shows it: lower case, digits, '-' and '.'")
    return text


def resource_pattern(text: str) -> str:
    extended, dra = r"[a-z0-9*][a-z0-9.*-]*/[A-Za-z0-9*?][A-Za-z0-9._*?-]*", r"[a-z0-9*?-]+(\.[a-z0-9*?-]+){2,}"
    if not re.fullmatch(f"{extended}|{dra}", text):
        raise ValueError(
            "expected a resource name with its domain, such as habana.ai/gaudi or nvidia.com/a100*, "
            "or a DRA driver or class, such as gaudi.intel.com"
        )
    return text


def gpu_id(text: str) -> str:
    """As sysfs and NVML write it, from however lspci or nvidia-smi does."""
    if found := re.fullmatch(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", text.lower()):
        return f"{int(found[1] or '0', 16):04x}:{found[2]}"
    if re.fullmatch(r"gpu-[0-9a-f-]{36}", text.lower()):
        return f"GPU-{text[4:].lower()}"
    raise ValueError("expected a PCI address such as 0000:03:00.0, or a UUID that starts with GPU-")


def path(text: str) -> str:
    if not text.isprintable():
        raise ValueError("expected a path without control characters")
    return text


def namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise ValueError("expected a namespace's name: lower case, digits and '-'")
    return text


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (choice := text.lower().replace("-", "_")) not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return choice

    return parse


def url(text: str) -> str:
    expected = ValueError("expected a URL without a query, such as http://localhost:9090")
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise expected from None
    if not usable or parts.query or parts.fragment or not re.fullmatch(r"[!-~]+", text):
        raise expected
    return text


def header(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("expected one line of ASCII")
    return text


def credentials(text: str) -> str:
    if ":" not in text:
        raise ValueError("expected USER:PASSWORD")
    return text


def label(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"""([A-Za-z_][A-Za-z0-9_]*)=(?:"([^"]*)"|([^~].*|))""", text)
    if match is None:
        raise ValueError("expected a label and its exact value, such as cluster=prod")
    return match[1], match[2] or match[3] or ""
