"""An excerpt for a person. Its text is the user's, so every line of it is fenced and escaped."""

import textwrap
from collections.abc import Iterator
from itertools import pairwise, takewhile

from tokshard.core.excerpts import Excerpt, Passage
from tokshard.core.wording import counted, printable
from tokshard.reports.text import Paint

_HERE = "»"
_LISTED_DOCUMENTS = 20


def render_excerpt(excerpt: Excerpt, paint: Paint, *, with_ids: bool) -> str:
    lines = [printable(_title(excerpt))]
    marked = [*zip(_switches(excerpt), excerpt.stretches, strict=True)]
    if any(stretch.text is not None for stretch in excerpt.stretches):
        text = "".join(switch + _text(stretch, paint) for switch, stretch in marked)
        lines += ["text:", *(f"  | {line}".rstrip() for line in text.split("\n"))]
    if with_ids and excerpt.stretches:
        words = " ".join(filter(None, (w for mark, each in marked for w in (mark, *_ids(each)))))
        lines += ["ids:", *textwrap.wrap(words, 100, initial_indent="  ", subsequent_indent="  ")]
    return "\n".join([*lines, *_trained(excerpt), *_bad_ids(excerpt)])


def _switches(excerpt: Excerpt) -> Iterator[str]:
    """What stands before each stretch. They are words, so that a log shows them without colour."""
    states = [stretch.is_trained for stretch in excerpt.stretches]
    for previous, state in pairwise([all(states) or None, *states]):
        yield "" if state in (previous, None) else "⟦trained⟧" if state else "⟦masked⟧"


def _trained(excerpt: Excerpt) -> Iterator[str]:
    if (spans := excerpt.trained) is not None:
        count = sum(stop - start for start, stop in spans)
        yield f"trained: {count:,} of {counted(len(excerpt.ids), 'token')}"


def _bad_ids(excerpt: Excerpt) -> Iterator[str]:
    """Where they are, since one is easily missed in a long document."""
    bad = [stretch for stretch in excerpt.stretches if stretch.role == "bad"]
    if bad and excerpt.at is None and excerpt.sample is None:
        before = takewhile(lambda stretch: stretch.role != "bad", excerpt.stretches)
        offset = excerpt.parts[0].token_offset + sum(len(stretch.ids) for stretch in before)
        count = counted(sum(len(stretch.ids) for stretch in bad), "bad id")
        yield f"{count}; --at {offset} shows the first"


def _title(excerpt: Excerpt) -> str:
    tokens, first = counted(sum(part.tokens for part in excerpt.parts), "token"), excerpt.parts[0]
    sample = f"sample {excerpt.sample or 0:,}"
    sample += "" if excerpt.rank is None else f", rank {excerpt.rank}"
    if excerpt.sample is not None and excerpt.prefix is None:
        others = (f", and on into {part.path}" for part in excerpt.parts[1:2] if part.path)
        start = f"token {first.token_offset:,}{''.join(others)}"
        return f"{sample}  {excerpt.path}  {tokens} from {start}"
    if excerpt.sample is not None:
        documents = [str(part.document) for part in excerpt.parts]
        listed = " ".join(documents[:_LISTED_DOCUMENTS])
        more = " and more" * (len(documents) > _LISTED_DOCUMENTS)
        noun = "documents" if len(documents) > 1 else "document"
        return f"{sample}  {excerpt.prefix}  {tokens} from {noun} {listed}{more}"
    numbers = {"token": excerpt.at, "sequence": first.sequence, "document": first.document}
    place = ", ".join(f"{name} {value:,}" for name, value in numbers.items() if value is not None)
    start = f"token {first.token_offset:,}"
    start += "" if first.byte_offset is None else f", byte {first.byte_offset:,}"
    start += f" of {first.file}" if first.file else ""
    return f"{excerpt.path}  {place}: {tokens} from {start}"


def _text(stretch: Passage, paint: Paint) -> str:
    text = "\n".join(map(printable, (stretch.text or "").split("\n")))
    if stretch.role == "bad":
        text = paint("".join(f"⟦bad {token}⟧" for token in stretch.ids), "error")
    elif stretch.role == "delimiter":
        text = paint(f"⟦{text.strip()}⟧", "note")
    elif stretch.is_trained:
        # Line by line, so that the fence before each keeps its own colour.
        text = "\n".join(line and paint(line, "ok") for line in text.split("\n"))
    return paint(_HERE, "warning") * stretch.is_here + text


def _ids(stretch: Passage) -> Iterator[str]:
    pattern = {"text": "{}", "delimiter": "⟦{}⟧", "bad": "⟦bad:{}⟧"}[stretch.role]
    for number, token in enumerate(stretch.ids):
        yield _HERE * (stretch.is_here and not number) + pattern.format(token)
