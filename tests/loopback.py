"""Keeping the clouds' client libraries on this machine, whatever their defaults are."""

import socket
from contextlib import contextmanager

import pytest

LOOPBACK = ("127.0.0.1", "::1", "localhost")


def guarded(function, host_of, strays):
    def call(*arguments, **options):
        if (host := host_of(*arguments, **options)) not in LOOPBACK:
            strays.append(host)
            raise ConnectionRefusedError(f"a test may not reach {host}")
        return function(*arguments, **options)

    return call


@contextmanager
def only_loopback():
    """Fails at its end too, since a library may swallow the refusal. gRPC would get past it."""
    strays = []
    with pytest.MonkeyPatch.context() as patch:
        for owner, name, host_of in (
            (socket.socket, "connect", lambda _, address: address[0]),
            (socket.socket, "connect_ex", lambda _, address: address[0]),
            (socket, "getaddrinfo", lambda host, *_, **__: host),
            (socket, "gethostbyname", lambda host: host),
        ):
            patch.setattr(owner, name, guarded(getattr(owner, name), host_of, strays))
        yield
    assert strays == []
