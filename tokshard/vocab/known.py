"""Well-known tokenizers, to suggest a delimiter from nothing but a vocabulary's size."""

from typing import NamedTuple

GPT2_SIZE, GPT2_EOT = 50257, 50256
GPT2_SPACE = 220
GPT2_EOT_AS_TEXT = (27, 91, 437, 1659, 5239, 91, 29)  # "<|endoftext|>"


class KnownTokenizer(NamedTuple):
    name: str
    size: int
    markers: tuple[int, ...]  # the ids that writers delimit documents with
    padded_sizes: tuple[int, ...] = ()
    trailing_specials: int = 0  # how many ids at the top are not ordinary text

    @property
    def last_ordinary_id(self) -> int:
        return self.size - self.trailing_specials - 1


# Ascending, because the smallest that covers the ids in use is the likeliest.
_KNOWN = (
    KnownTokenizer("Llama 2", 32000, (2, 1)),
    KnownTokenizer("GPT-2", GPT2_SIZE, (GPT2_EOT,), (50304,), 1),
    KnownTokenizer("GPT-NeoX", 50277, (0,), (50304, 50432)),
    KnownTokenizer("OLMo", 50280, (50279,), (50304,), 3),
    KnownTokenizer("cl100k_base", 100277, (100257,), (), 21),
    KnownTokenizer("OLMo 2", 100278, (100257,), (100352,), 22),
    KnownTokenizer("Llama 3", 128256, (128000, 128001), (), 256),
    KnownTokenizer("o200k_base", 200019, (199999,), (), 21),
)


def tokenizers_of_size(vocab: int) -> list[KnownTokenizer]:
    return [known for known in _KNOWN if vocab in (known.size, *known.padded_sizes)]


def tokenizers_reaching(highest_id: int) -> list[KnownTokenizer]:
    """Text uses nearly all of a vocabulary, so a much larger one does not fit."""
    return [known for known in _KNOWN if 0.8 * known.size < highest_id < known.size]


def tokenizers_ending_near(highest_id: int) -> list[KnownTokenizer]:
    """For the highest ordinary id among some thousand tokens, which is within 2% of the last."""
    return [known for known in _KNOWN if highest_id <= known.last_ordinary_id <= 1.02 * highest_id]
