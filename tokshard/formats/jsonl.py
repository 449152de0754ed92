"""JSON lines of text: what `convert` writes to give the documents back. It is no shard."""

from tokshard.core.dtypes import INT64, TokenType
from tokshard.core.shard import Skipped, Traits
from tokshard.formats.base import Create, Format, Naming, Origin, Rewriting, Writer

_TRAITS = Traits("jsonl", "end", declares_size=True, documents_cross_files=False)


def _writer(create: Create, name: str, dtype: TokenType, origin: Origin) -> Writer:
    from tokshard.formats.common.text_writer import TextWriter  # which imports NumPy

    return TextWriter(create(name), name, dtype, origin)


TEXT_FORMAT = Format(
    _TRAITS,
    lambda _: False,
    lambda file, _: Skipped(file.path, "text"),
    rewriting=lambda: Rewriting((INT64,), _writer, holds_rows=True),
    is_target=True,
    naming=Naming(".jsonl"),
)
