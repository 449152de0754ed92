"""A chat's turns, against the tokens that are trained."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tokshard.core.training import Sign
from tokshard.labels.flags import Bools, among, near, per_row, rows_at
from tokshard.labels.rows import TrainedRows
from tokshard.tokens.offsets import NOWHERE, Offsets, Tokens
from tokshard.vocab.chat import ChatMarkers, Speaker, TurnHeader

_LONGEST_HEADER = 64  # in tokens, of which each may be one byte
_BLANKS_AT_AN_EDGE = 3


class _Sighting(NamedTuple):
    header: TurnHeader
    starts: Offsets
    stops: Offsets


class Turns(NamedTuple):
    """In order. The text of each is without its header, its stop, and white space at either end."""

    starts: Offsets
    ends: Offsets
    is_prompt: Bools
    is_answer: Bools
    is_closed: Bools  # by a stop
    has_plain_markers: bool


def find_turns(rows: TrainedRows, examples: Offsets, markers: ChatMarkers) -> Turns | None:
    """None if the rows are not chats of a known style."""
    ids = rows.ids
    sightings = _of_the_likeliest_style([*_sightings(ids, markers)], examples)
    if not sightings:
        return None
    headers = np.concatenate([each.starts for each in sightings])
    order = headers.argsort()
    headers, starts = headers[order], np.concatenate([each.stops for each in sightings])[order]
    limits = np.minimum(np.append(headers[1:], len(ids)), examples[rows_at(examples, headers) + 1])
    stops = np.append(rows.stop_offsets, len(ids))
    ends = stops[stops.searchsorted(starts)]
    is_closed, ends = ends < limits, np.minimum(ends, limits)

    def is_filler(token: int) -> bool:
        return markers.text(token) in ("", "<|im_sep|>") or token == rows.end_ids.pad

    for edges, step, inside in ((starts, 1, 0), (ends, -1, -1)):
        moving = np.arange(len(edges))
        for _ in range(_BLANKS_AT_AN_EDGE):
            moving = moving[starts[moving] < ends[moving]]
            moving = moving[_each(ids[edges[moving] + inside], is_filler)]
            edges[moving] += step

    def spoken_by(speaker: Speaker) -> Bools:
        matches = [each.header.speaker == speaker for each in sightings]
        return np.repeat(matches, [len(each.starts) for each in sightings])[order]

    is_plain = not sightings[0].header.is_special
    return Turns(starts, ends, spoken_by("prompt"), spoken_by("answer"), is_closed, is_plain)


def compare_turns(
    turns: Turns, rows: TrainedRows, examples: Offsets, markers: ChatMarkers
) -> dict[Sign, Offsets]:
    """Any answers but the last may be masked whole, and so may text in the middle of one."""
    starts, ends, trained = turns.starts, turns.ends, rows.trained
    owners, learnt = rows_at(examples, np.minimum(starts, ends) - 1), trained.count(starts, ends)

    def of_example(chosen: Bools) -> Bools:
        """For each turn, whether its example has one of the chosen."""
        has: Bools = np.bincount(owners[chosen], minlength=len(examples))[owners] > 0
        return has

    is_learnt, has_text = learnt > 0, ends > starts
    is_chat = of_example(turns.is_prompt)
    # A turn that was cut may end in masked padding of an unknown id.
    lacks_some = has_text & np.where(turns.is_closed, learnt < ends - starts, ~is_learnt)
    is_unmasked = is_chat & ~of_example(lacks_some) & of_example(turns.is_prompt & is_learnt)
    is_judged = is_chat & ~is_unmasked
    teaches_answers = of_example(turns.is_answer & is_learnt)
    prompts = is_judged & turns.is_prompt & is_learnt
    is_inverted = ~teaches_answers & of_example(turns.is_answer & has_text)
    answers = is_judged & turns.is_answer & is_learnt
    # Templates put such blocks as <think></think> before the answer proper.
    has_preamble = _each(near(rows.ids, starts), lambda token: markers.text(token)[:1] == "<")
    is_late = answers & ~near(trained.values, starts) & ~has_preamble
    is_early = answers & turns.is_closed & ~near(trained.values, ends - 1)
    is_last = np.append(owners[1:] != owners[:-1], True) & turns.is_closed & has_text
    is_skipped = is_judged & is_last & turns.is_answer & ~is_learnt & teaches_answers
    first_learnt = trained.first_from(starts)
    faults: dict[Sign, Offsets] = {
        "inverted": first_learnt[prompts & is_inverted],
        "prompt-trained": first_learnt[prompts & ~is_inverted],
        "answer-cut": np.append(starts[is_late], trained.last_before(ends)[is_early] + 1),
        "answer-skipped": starts[is_skipped],
    }
    return faults | {
        "wrong-turns": np.concatenate([*faults.values()]),
        "chat": examples[owners[is_chat]],
        "unmasked-chat": examples[owners[is_unmasked]],
    }


def _sightings(ids: Tokens, markers: ChatMarkers) -> Iterator[_Sighting]:
    """Headers are matched as text, since their tokens depend on what stands around them."""
    pending = {"": np.flatnonzero(among(ids, markers.openers))}  # their starts, by the text so far
    for length in range(1, _LONGEST_HEADER):
        longer: dict[str, Offsets] = {}
        for text, candidates in pending.items():
            starts = candidates[candidates + length <= len(ids)]
            tokens = ids[starts + length - 1]
            for token in set(tokens.tolist()):
                whole = text + markers.text(token)
                if header := next((h for h in markers.headers if whole.startswith(h.text)), None):
                    matching = starts[tokens == token]
                    yield _Sighting(header, matching, matching + length)
                elif any(header.text.startswith(whole) for header in markers.headers):
                    longer[whole] = np.append(longer.get(whole, NOWHERE), starts[tokens == token])
        if not (pending := longer):
            return


def _of_the_likeliest_style(sightings: list[_Sighting], examples: Offsets) -> list[_Sighting]:
    """A chat may quote the markers of another style, and so may any text."""

    def chats(style: int, speaker: Speaker) -> Bools:
        places = (
            at for header, at, _ in sightings if (header.speaker, header.style) == (speaker, style)
        )
        return per_row(examples, np.sort(np.concatenate([NOWHERE, *places]))) > 0

    ranks = []
    for style, is_special in {(header.style, header.is_special) for header, _, _ in sightings}:
        count = np.count_nonzero(chats(style, "prompt") & chats(style, "answer"))
        if count and (is_special or 10 * count >= len(examples) - 1):
            ranks.append((count, is_special, style))
    likeliest = max(ranks)[2] if ranks else None
    return [each for each in sightings if each.header.style == likeliest]


def _each(ids: Tokens, test: Callable[[int], bool]) -> Bools:
    return among(ids, [*filter(test, set(ids.tolist()))])
