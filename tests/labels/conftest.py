import pytest


@pytest.fixture(params=[1 << 19, 2000], ids=["one block", "small blocks"])
def _any_blocks(request, monkeypatch):
    monkeypatch.setattr("tokshard.labels.blocks.BLOCK_TOKENS", request.param)
    monkeypatch.setattr("tokshard.core.rows.BATCH_DOCUMENTS", request.param // 100)
