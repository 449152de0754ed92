"""What the settings files beside a Hugging Face vocabulary say about its tokens."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tokshard.core.vocabulary import MARKERS
from tokshard.vocab.config import text_config
from tokshard.vocab.files import Json, checked_id, laid_out_as, read_json

NAMES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json")

# In the order in which transformers numbers those that the vocabulary lacks.
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_LISTS = ("additional_special_tokens", "extra_special_tokens")


@dataclass(frozen=True, kw_only=True)
class Sidecars:
    paths: Mapping[str, str]  # of the `NAMES` that exist
    options: Json  # tokenizer_config.json
    family: str | None  # the tokenizer's class or else the text model's type, as in "xlmroberta"
    named: Mapping[str, str | None]  # spellings by role; None says that there is no such token
    specials: Sequence[str]  # every special token's spelling
    decoder: Mapping[int, str]  # added_tokens_decoder
    added: Mapping[str, int]  # added_tokens.json
    model_markers: Mapping[str, object]  # config.json's ids by role, often stale


def read_sidecars(folder: str, prefixes: Sequence[str]) -> Sidecars:
    """Of files that differ only in their prefix, the last wins."""
    paths = {
        name: path
        for name in NAMES
        for prefix in prefixes
        if os.path.lexists(path := os.path.join(folder, prefix + name))
    }
    options_path, map_path, added_path, _ = (paths.get(name, "") for name in NAMES)
    options, token_map, added, config = (read_json(paths[n]) if n in paths else {} for n in NAMES)
    with laid_out_as("a tokenizer's settings", options_path):
        decoder = {
            checked_id(options_path, entry["content"], int(token)): entry["content"]
            for token, entry in (options.get("added_tokens_decoder") or {}).items()
        }
    stated = [_special_tokens(options_path, options), _special_tokens(map_path, token_map)]
    if decoder:  # transformers then takes special_tokens_map.json for a leftover
        stated.reverse()
    named = stated[0][0] | stated[1][0]
    text = text_config(config)
    kind = options.get("tokenizer_class") or config.get("tokenizer_class") or text.get("model_type")
    return Sidecars(
        paths=paths,
        options=options,
        family=re.sub(r"tokenizer(fast)?$|[-_]", "", str(kind).lower()) if kind else None,
        named=named,
        specials=[*filter(None, map(named.get, _ROLES)), *stated[0][1], *stated[1][1]],
        decoder=decoder,
        added={piece: checked_id(added_path, piece, token) for piece, token in added.items()},
        model_markers={role: text.get(f"{role}_token_id") for role in MARKERS},
    )


def _special_tokens(path: str, settings: Json) -> tuple[dict[str, str | None], list[str]]:
    """Those with a role, and the others."""
    with laid_out_as("a tokenizer's settings", path):
        named = {
            role: _spelling(settings[key]) if settings[key] else None
            for role in _ROLES
            if (key := f"{role}_token") in settings
        }
        others: list[str] = []
        for key in _LISTS:
            entries = settings.get(key) or []
            others += map(_spelling, entries if isinstance(entries, list) else entries.values())
        return named, others


def _spelling(entry: str | Json) -> str:
    spelling = entry if isinstance(entry, str) else entry["content"]
    if not isinstance(spelling, str):
        raise TypeError(spelling)
    return spelling
