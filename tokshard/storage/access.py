"""The logins and signed queries of URLs. They stay here, so every path elsewhere is fit to show."""

from tokshard.core.errors import TokshardError
from tokshard.core.urls import Secret, is_url, is_web, split_secret
from tokshard.storage.call import per_call

known_secrets = per_call(dict[str, Secret])  # by URL


def admit(path: str) -> str:
    """For a path that the user gave. Returns its public part, and keeps the rest."""
    if not is_url(path):
        return path
    url, secret = split_secret(path)
    if any(secret) and not is_web(url):
        raise TokshardError(
            f"{url}: only an http or https URL can carry a login or a query; leave it out, and "
            "put credentials where this store's own tools look for them"
        )
    own, secrets = url.rstrip("/"), known_secrets()
    if any(secret) or own not in secrets:
        secrets[own] = secret
    # Its companions lie beside it, and one signature may cover a whole folder.
    secrets.setdefault(own.rpartition("/")[0] + "/*", secret)
    return url


def secret_of(url: str) -> Secret:
    """That of the URL itself, or else of the nearest that was named above or beside it."""
    place, secrets = url.rstrip("/"), known_secrets()
    while "://" in place:
        if (secret := secrets.get(place, secrets.get(f"{place}/*"))) is not None:
            return secret
        place = place.rpartition("/")[0]
    return Secret()
