"""What the user allows a repair to do."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, cast

from tokshard.core.catalogue import find_rule
from tokshard.core.errors import TokshardError
from tokshard.core.options import parse_share, several
from tokshard.core.settings import Settings
from tokshard.core.wording import unknown
from tokshard.repairs.kinds import TOO_LONG

BadTokens = Literal["drop-document", "drop-token"] | int  # or the id to put in their place
_SHORTENINGS = ("split", "truncate", "drop")
_USUAL_LOSS_LIMIT = 0.05


class Choices(NamedTuple):
    allow_loss: bool
    named_rules: frozenset[str]
    bad_tokens: BadTokens
    max_loss: float | None  # as given
    too_long: str | None

    @property
    def loss_limit(self) -> float:
        return _USUAL_LOSS_LIMIT if self.max_loss is None else self.max_loss


def parse_choices(
    settings: Settings,
    *,
    allow_loss: bool,
    fix: str | Iterable[str],
    bad_tokens: str,
    max_loss: float | str | None,
    too_long: str | None,
) -> Choices:
    if too_long not in (None, *_SHORTENINGS):
        raise TokshardError(unknown("too-long", too_long, _SHORTENINGS))
    if too_long and settings.max_len is None:
        raise TokshardError("--too-long needs a limit; pass it with --max-len")
    rules = frozenset(find_rule(name).name for name in several(fix))
    if too_long:
        rules |= {TOO_LONG}
    bad = _bad_tokens(bad_tokens, settings)
    share = None if max_loss is None else parse_share("max-loss", max_loss)
    return Choices(allow_loss, rules, bad, share, too_long)


def _bad_tokens(text: str, settings: Settings) -> BadTokens:
    if text in ("drop-document", "drop-token"):
        return cast(BadTokens, text)
    if not (match := re.fullmatch(r"replace:(-?[0-9]{1,19})", str(text))):
        raise TokshardError(f"bad-tokens is drop-document, drop-token or replace:ID, not {text!r}")
    token = int(match[1])
    if token not in settings.allowed_ids and not 0 <= token < (settings.vocab or 1 << 63):
        raise TokshardError(f"the replacement {token} is itself out of the vocabulary")
    return token
