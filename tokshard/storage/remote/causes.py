"""Why a request failed, and what to do about it. A driver's own words may quote a secret."""

import ssl
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tokshard.core.errors import RefusedError, UnreadableError
from tokshard.core.urls import store_kind


class ServerAnswer(NamedTuple):
    """What the server said, if it said anything."""

    status: int | None = None
    headers: Mapping[str, str] = {}  # their names in lower case
    code: str = ""  # S3's or the Hub's name for the error


_CREDENTIALS = {
    "s3": (
        "check AWS's credentials and the bucket's policy; set FSSPEC_S3_ANON=true for a public "
        "bucket, or FSSPEC_S3_REQUESTER_PAYS=true for one that charges its readers"
    ),
    "gcs": (
        "log in with `gcloud auth application-default login` or set "
        "GOOGLE_APPLICATION_CREDENTIALS, and check that the account may list and read objects; "
        "for a public bucket, set FSSPEC_GS_TOKEN=anon"
    ),
    "huggingface": (
        "check the repository's name; for a private or gated one, set HF_TOKEN to a token that "
        "has access"
    ),
    "http": "check the login, and that a signed link has not expired",
}
_AUTHORITIES = {
    "s3": "AWS_CA_BUNDLE",
    "huggingface": "SSL_CERT_FILE and REQUESTS_CA_BUNDLE",  # its HTTP client varies
}
_RENEW = "renew the credentials, for example with `aws sso login`"
_REGION = "set AWS_DEFAULT_REGION to the bucket's region"

# These are found in the answer's code or in the names of exceptions, since each driver has
# classes of its own. No other try would fare better.
_LASTING = {
    ("IgnoresRanges",): (
        "its server ignores requests for a range",
        "use a server that supports Range requests, or download it and name the copy",
    ),
    ("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "SSO", "TokenRetrieval"): (
        "its session token has expired or is not valid",
        _RENEW,
    ),
    ("ProfileNotFound",): ("AWS's profile does not exist", "check AWS_PROFILE"),
    ("RequestTimeTooSkewed",): ("this machine's clock is too far off", "set the clock"),
    ("InvalidObjectState",): ("the object is archived", "restore it, then scan again"),
    ("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraint"): (
        "its bucket is in another region",
        _REGION,
    ),
    ("ParamValidation",): ("S3 allows no such name", "check the URL"),
    ("RequesterPays",): (
        "its bucket charges its readers",
        "set FSSPEC_GS_REQUESTER_PAYS to the project that is to pay",
    ),
    ("OfflineMode",): ("the Hub's client is offline", "unset HF_HUB_OFFLINE"),
    ("EgressLimitReached",): (
        "the Hub's limit on downloads is used up",
        "scan a local copy, or use an account with a higher limit",
    ),
}
_PASSING = {
    ("Timeout",): "the request timed out",
    ("ShortReply", "Payload", "Incomplete", "ChunkedEncoding"): "the reply was cut short",
    ("RemoteProtocol",): "the reply was cut short",
    ("Connect", "ReadError"): "the connection failed",
}


def answer_in(error: BaseException) -> ServerAnswer:
    """As botocore, the Hub's clients, aiohttp and gcsfs have it."""
    for each in _chain(error):
        response, code = getattr(each, "response", None), ""
        if isinstance(response, dict):
            about, code = (
                response.get("ResponseMetadata", {}),
                response.get("Error", {}).get("Code"),
            )
            status, headers = about.get("HTTPStatusCode"), about.get("HTTPHeaders")
        elif response is not None:
            status, headers = getattr(response, "status_code", 0), getattr(response, "headers", {})
        elif type(each).__module__.startswith("gcsfs"):  # it could not renew its credentials
            status, headers = getattr(each, "code", None), None
        else:
            status, headers = getattr(each, "status", None), getattr(each, "headers", None)
        if isinstance(status, int) and status >= 300:
            headers = {name.lower(): value for name, value in (headers or {}).items()}
            return ServerAnswer(status, headers, code or headers.get("x-error-code", ""))
    return ServerAnswer()


def is_missing(url: str, error: Exception, answer: ServerAnswer) -> bool:
    """The object, or the range that it once had."""
    if answer.status:
        # The Hub says the same of a private repository.
        return answer.status in (404, 410, 416) and answer.code != "RepoNotFound"
    return isinstance(error, FileNotFoundError) and not _is_local(url, error)


def explain(url: str, error: Exception, answer: ServerAnswer) -> tuple[UnreadableError, bool]:
    """Also whether another try may fare better."""
    kind, status = store_kind(url) or "", answer.status
    kinds = (each.__name__ for link in _chain(error) for each in type(link).__mro__)
    clues = " ".join([answer.code, *kinds])
    credentials = _CREDENTIALS.get(kind, "check the credentials")

    def lasting(cause: str, advice: str) -> tuple[UnreadableError, bool]:
        return UnreadableError(url, f"cannot be read: {cause}", advice), False

    for names, (cause, advice) in _LASTING.items():
        if any(name in clues for name in names):
            return lasting(cause, advice)
    if flaw := _flaw_of_certificate(error):
        variable = _AUTHORITIES.get(kind, "SSL_CERT_FILE")
        advice = f"check the host's name; to trust a private authority, name its file in {variable}"
        return lasting(f"the server's certificate was not accepted ({flaw})", advice)
    if not status and _is_local(url, error):
        advice = "check the variables and settings that name credentials and certificates"
        return lasting("its driver cannot open a file on this machine", advice)
    if status in (401, 403) or isinstance(error, PermissionError) or "RepoNotFound" in clues:
        return RefusedError(url, "cannot be read: access was refused", credentials), False
    if "Credential" in clues or "RefreshError" in clues:
        return lasting("no usable credentials", credentials)
    if kind == "s3" and answer.code in ("301", "400"):  # a reply to HEAD gives no reason
        advice = f"if the session token has expired, {_RENEW}; otherwise {_REGION}"
        return lasting(f"the server answered {status}", advice)
    passing = next(
        (cause for names, cause in _PASSING.items() if any(name in clues for name in names)), None
    )
    if status and (status >= 500 or status in (408, 429)):
        passing = f"the server answered {status}"
    if not passing and (status or isinstance(error, ValueError)):
        raised = f"its driver raised {type(error).__name__}"
        return lasting(f"the server answered {status}" if status else raised, "check the URL")
    advice = "check the network and the server, then scan again"
    return UnreadableError(url, passing or type(error).__name__, advice), True


def _is_local(url: str, error: Exception) -> bool:
    """The drivers that we know give no errno for what a server refuses or lacks."""
    is_about_a_file = isinstance(error, FileNotFoundError | PermissionError)
    return is_about_a_file and bool(getattr(error, "errno", None) and store_kind(url))


def _flaw_of_certificate(error: BaseException | None) -> str | None:
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError) and hasattr(error, "verify_message"):
            return error.verify_message.rstrip(".")
        # botocore keeps its cause among its keywords, and requests names none.
        wrapped = getattr(error, "kwargs", {}).get("error")
        cause = wrapped if isinstance(wrapped, BaseException) else error.__cause__
        error = cause or error.__context__
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
