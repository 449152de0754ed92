"""The tests of stores once more, against a real S3 server that checks signatures."""

import pytest

from tests.conftest import _in_an_empty_folder, cli  # noqa: F401
from tests.daemons import rclone_s3
from tests.servers import loopback, s3  # noqa: F401
from tests.storage.test_urls import TestAnyStore, TestFaults, TestS3, _impatient  # noqa: F401


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    with rclone_s3(tmp_path_factory.mktemp("buckets")) as port:
        yield port


@pytest.fixture
def store(request):
    return request.getfixturevalue("s3")
