import pytest

from tests.cluster import running_cluster


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), workers=1) as running:
        yield running
