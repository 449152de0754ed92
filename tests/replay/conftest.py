import json

import pytest


@pytest.fixture
def answer(cli):
    def parsed(*arguments):
        result = cli(*arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return parsed
