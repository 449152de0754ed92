"""A repair's edits, in terms of no format, and what they come to."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from tokshard.core.delimiter import Delimiter
from tokshard.core.dtypes import TokenType
from tokshard.core.wording import counted
from tokshard.rewrite.shorten import Shortening
from tokshard.tokens.offsets import NOWHERE, Offsets, Spans, Tokens

BadTokens = Literal["drop-document", "drop-token"] | int  # or the id to put in their place

BAD_IDS, NEW_HEADER_RULE = "out-of-vocab", "bad-magic"
TOO_LONG, REPETITION = "too-long", "repetition"
HOLE_RULES = ("zero-fill", "constant-run", REPETITION)
DAMAGE_RULES = (BAD_IDS, *HOLE_RULES)  # which drop documents for the tokens in them


@dataclass(frozen=True)
class Recipe:
    """Fields of type `str | None` hold the rule for whose sake that edit is made."""

    indexed: bool
    delimiter: Delimiter | None
    bos: int | None = None
    padding: tuple[int, ...] = ()
    vocab: int | None = None
    allowed_ids: tuple[int, ...] = ()
    bad_ids: BadTokens | None = None
    bad_range: range = range(0)  # no bad id lies outside it
    garbage: Spans = field(default_factory=Spans)  # around bad ids, and perhaps wrong as well
    holes: Mapping[str, Spans] = field(default_factory=dict)
    drop_unfinished: str | None = None  # documents that go on past the last token
    drop_first: str | None = None
    drop_last: str | None = None
    drop_empty: str | None = None
    drop_numbers: Mapping[str, Offsets] = field(default_factory=dict)
    add_delimiters: str | None = None
    wrong_delimiter: int | None = None  # is replaced, and not merely followed, by the right one
    length_caps: tuple[int, ...] = ()  # documents of these lengths were cut, and get no delimiter
    single_delimiters: str | None = None
    shortening: Shortening | None = None
    # The first or last row is part of a document in a neighbouring shard.
    head_is_shared: bool = False
    tail_is_shared: bool = False
    # That neighbour stays as it is, so the delimiter between them must stay too.
    spare_head_delimiter: bool = False
    spare_tail_delimiter: bool = False

    @property
    def has_documents(self) -> bool:
        return self.indexed or self.delimiter is not None

    @property
    def edits_anything(self) -> bool:
        edits = (self.holes, self.drop_numbers, *(getattr(self, name) for name in _RULE_FIELDS))
        return self.bad_ids is not None or bool(self.shortening) or any(edits)

    def bad_places(self, tokens: Tokens, stored: TokenType) -> Offsets:
        highest = min((self.vocab or 1 << 64) - 1, stored.highest)
        if tokens.max() <= highest and not (stored.signed and tokens.min() < 0):
            return NOWHERE
        places = np.flatnonzero((tokens > highest) | (tokens < 0))
        return places[~np.isin(tokens[places], [*filter(stored.holds, self.allowed_ids)])]

    def without(self, rule: str) -> "Recipe":
        cleared: dict[str, Any] = {
            name: None for name in _RULE_FIELDS if getattr(self, name) == rule
        }
        if rule == TOO_LONG:
            cleared["shortening"] = None
        holes = {name: spans for name, spans in self.holes.items() if name != rule}
        return replace(
            self, bad_ids=None if rule == BAD_IDS else self.bad_ids, holes=holes, **cleared
        )


_RULE_FIELDS = [each.name for each in fields(Recipe) if each.type == str | None]


@dataclass
class Effect:
    """What a pass did. The counters are by rule."""

    documents: int = 0
    sequences_added: int = 0
    documents_hit: Counter[str] = field(default_factory=Counter)
    documents_dropped: Counter[str] = field(default_factory=Counter)
    tokens_dropped: Counter[str] = field(default_factory=Counter)
    tokens_inserted: Counter[str] = field(default_factory=Counter)
    tokens_replaced: Counter[str] = field(default_factory=Counter)
    first_dropped_by: str | None = None
    last_dropped_by: str | None = None

    def cost(self, rule: str) -> str:
        """To follow the description of a fix. Empty if that touches nothing."""
        amounts = (
            (self.tokens_dropped[rule], "token", "dropped"),
            (self.documents_dropped[rule], "document", "dropped"),
            (self.tokens_inserted[rule], "token", "inserted"),
            (self.tokens_replaced[rule], "token", "replaced"),
        )
        told = [f"{counted(count, noun)} {verb}" for count, noun, verb in amounts if count]
        return f" ({', '.join(told)})" if told else ""

    @property
    def changes_rows(self) -> bool:
        counters = self.documents_dropped, self.tokens_dropped, self.tokens_inserted
        return bool(self.sequences_added) or any(counter.total() for counter in counters)

    @property
    def changes_tokens(self) -> bool:
        counters = self.tokens_dropped, self.tokens_inserted, self.tokens_replaced
        return any(counter.total() for counter in counters)
