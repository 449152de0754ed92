"""Documents that are not prose: records in a program's notation, and encoded bytes."""

import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING

from tokshard.core.text import Garbage
from tokshard.core.vocabulary import Tokenizer

if TYPE_CHECKING:
    from tokshard.tokens.documents import Documents

# WordPiece puts spaces around punctuation, and T5 has no braces. A line break would mean that the
# document is a JSON file, and not one line of one.
_RECORD = re.compile(r"""\s*(?:\[ ?)?(?:\{|<unk>) ?(["']) ?([^"'\n]{1,40}?) ?\1 ?:""")
_STRING = re.compile(r"""\s*(b ?|\[ ?)?(["'])[^\n]*?\\ ?(?:n|u[0-9a-f]{4}|x[0-9a-f]{2})""")
_BASE64 = re.compile(
    r"[A-Za-z0-9+/=]{16,}(?:\s[A-Za-z0-9+/=]*)?|[A-Za-z0-9+/=]*\s[A-Za-z0-9+/=]{16,}"
)
PROBE_TOKENS, _SHORTEST_GARBAGE = 32, 64


def notation_of(opening: str) -> tuple[str, str] | None:
    """What a document is written in, and its first key, from its first words."""
    if match := _RECORD.match(opening):
        return "JSON" if match[1] == '"' else "Python literals", match[2]
    if match := _STRING.match(opening):
        return "JSON" if match[2] == '"' and not match[1] else "Python literals", ""
    return None


def find_garbage_documents(
    documents: "Documents", tokenizer: Tokenizer, most: int
) -> Iterator[Garbage]:
    """Among the first so many documents. One counts if its middle and both its halves are."""
    source, codec = documents.source, tokenizer.codec()

    def kind_at(offset: int) -> str | None:
        tokens = source.ids(offset - PROBE_TOKENS // 2, offset + PROBE_TOKENS // 2)
        return encoding_of(codec.decode([*filter(tokenizer.has, tokens)]).strip())

    spans = chain.from_iterable(pairwise(edges.tolist()) for edges in documents.edges())
    with source:
        for number, (start, stop) in enumerate(islice(spans, most)):
            length = min(stop, source.token_count) - start
            kind = kind_at(start + length // 2) if length >= _SHORTEST_GARBAGE else None
            if kind and all(kind_at(start + length * quarter // 4) for quarter in (1, 3)):
                yield Garbage(start, number, length, kind)


def encoding_of(text: str) -> str | None:
    """Tables of numbers, DNA and long names have only digits, or only letters."""
    if not text.isascii() or sum(map(str.isdigit, text)) < max(len(text) // 16, 2):
        return None
    letters = re.sub("0x|\\\\x|[^A-Za-z]", "", text).lower()
    hex_letters = len(re.findall("[a-f]", letters))
    if hex_letters >= max(0.8 * len(letters), len(text) // 12, 3) and len(set(letters)) > 2:
        return "hexadecimal"
    is_mixed = len(set(letters)) > 10 and len(letters) > len(text) // 2
    return "base64" if is_mixed and _BASE64.fullmatch(text) else None
