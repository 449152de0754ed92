"""Well-known tokenizers, to suggest a delimiter or a name from a size or the highest id."""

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
    # The highest ids in use that point to it, if most of those near its size would mislead.
    reach: range | None = None

    @property
    def last_ordinary_id(self) -> int:
        return self.size - self.trailing_specials - 1

    def is_reached_by(self, highest_id: int) -> bool:
        if self.reach is not None:
            return highest_id in self.reach
        # Text uses nearly all of a vocabulary, so a much larger one does not fit.
        return 0.8 * self.size < highest_id < self.size


def _qwen(name: str, size: int) -> KnownTokenizer:
    # <|im_end|> is no marker here: it ends turns, and a repair may swap one marker for another.
    return KnownTokenizer(name, size, (151643,), (151936, 152064), size - 151643, _only(151643))


def _only(*highest_ids: int) -> range:
    return range(min(highest_ids), max(highest_ids) + 1)


# For a tokenizer whose ids end where those of others do, and whose markers are text in those.
_NEVER = range(0)

# Ascending, because the smallest that covers the ids in use is the likeliest.
_KNOWN = (
    KnownTokenizer("Llama 2", 32000, (2, 1)),
    # Its marker is also GPT-NeoX's, so to confuse the two does no harm.
    KnownTokenizer("SmolLM", 49152, (0,), reach=range(48170, 49152)),
    KnownTokenizer("GPT-2", GPT2_SIZE, (GPT2_EOT,), (50304,), 1),
    KnownTokenizer("GPT-NeoX", 50277, (0,), (50304, 50432)),
    KnownTokenizer("OLMo", 50280, (50279,), (50304,), 3),
    KnownTokenizer("DeepSeek LLM", 100015, (100001, 100000), (102400,), 15, _only(100000, 100001)),
    KnownTokenizer("cl100k_base", 100277, (100257,), (), 21),
    KnownTokenizer("OLMo 2", 100278, (100257,), (100352,), 22),
    KnownTokenizer("Llama 3", 128256, (128000, 128001), (), 256),
    KnownTokenizer("DeepSeek-V3", 128815, (1, 0), (129280,), 815, _NEVER),
    KnownTokenizer("Tekken", 131072, (2, 1), reach=_NEVER),
    _qwen("Qwen2", 151646),
    _qwen("Qwen2.5", 151665),
    _qwen("Qwen3", 151669),
    KnownTokenizer("o200k_base", 200019, (199999,), (), 21),
    KnownTokenizer("Gemma", 256000, (1, 2), (), 1, _NEVER),
    KnownTokenizer("Gemma 3", 262144, (1, 2), (262145, 262208), 6145, _NEVER),
)
# Other tokenizers have these round sizes too, or are padded to them, and have other markers.
_SHARED_SIZES = {49152, 102400, 129280, 131072, 256000, 262144}


def tokenizers_of_size(vocab: int) -> list[KnownTokenizer]:
    if vocab in _SHARED_SIZES:
        return []
    return [known for known in _KNOWN if vocab in (known.size, *known.padded_sizes)]


def tokenizers_reaching(highest_id: int) -> list[KnownTokenizer]:
    return [known for known in _KNOWN if known.is_reached_by(highest_id)]


def tokenizers_ending_near(highest_id: int) -> list[KnownTokenizer]:
    """For the highest ordinary id among some thousand tokens, which is within 2% of the last."""
    return [known for known in _KNOWN if highest_id <= known.last_ordinary_id <= 1.02 * highest_id]
