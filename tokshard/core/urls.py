"""Telling a URL from a path, and its public part from its secrets."""

import re
from typing import NamedTuple

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"
# A password may hold a slash, as AWS's secret keys do. Digits alone are a port.
_PASSWORD = r"[^/:?\[]*:(?![0-9]+(?:[/?]|$))(?:[^/?]*|[^@]*)"
_WEB = rf"(?is)(https?://)(?:([^/?]*|{_PASSWORD})@)?([^?#]*)(?:\?([^#]*))?.*"
# Elsewhere, ? is a wildcard and NAME@ may be a repository with its revision.
_STORE = rf"(?s)({_SCHEME})(?:({_PASSWORD})@)?(.*?)(?:\?([\w-]+=.*))?"
_KINDS = {
    **dict.fromkeys(("s3", "s3a"), "s3"),
    **dict.fromkeys(("gs", "gcs"), "gcs"),
    **dict.fromkeys(("http", "https"), "http"),
    "hf": "huggingface",
}


class Secret(NamedTuple):
    login: str = ""  # user:password
    query: str = ""

    def __repr__(self) -> str:
        return "Secret(...)"


def is_url(path: str) -> bool:
    return "://" in path and re.match(_SCHEME, path) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def store_kind(url: str) -> str | None:
    """Named like the extra that installs its driver. None for a scheme that only fsspec knows."""
    return _KINDS.get(url.partition("://")[0])


def split_secret(url: str) -> tuple[str, Secret]:
    match = re.fullmatch(_WEB, url) or re.fullmatch(_STORE, url)
    assert match is not None
    return match[1].lower() + match[3], Secret(match[2] or "", match[4] or "")


def without_secrets(text: str) -> str:
    """For a message that may quote what the user typed."""
    if "://" not in text:
        return text
    return re.sub(rf"{_SCHEME}\S*[^\s:;,'\")\]]", lambda url: split_secret(url[0])[0], text)
