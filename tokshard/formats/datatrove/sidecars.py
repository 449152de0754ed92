"""The files beside X.ds, which is a bare array. Each of them is optional.

X.ds.index     u64 for each document: its end, in tokens
X.ds.loss      a byte for each token: 1 if it adds to the loss, else 0
X.ds.metadata  three lines: TOKENIZER|WIDTH (once just the name), the count, that count rounded
"""

import re
from typing import NamedTuple

from tokshard.core.vocabulary import Tokenizer
from tokshard.storage.local import File

SUFFIX = ".ds"
INDEX, LOSS, METADATA = SIDECARS = ".index", ".loss", ".metadata"
UNKNOWN_TOKENIZER = "Unknown Tokenizer"

# Names are no evidence, since many models share a tokenizer. These come with known sizes, without
# and with their special tokens.
_KNOWN_SIZES = {
    r"(openai-community/)?gpt2(-medium|-large|-xl)?": (50256, 50257),
    r"EleutherAI/(gpt-neox-20b|pythia-.*)": (50254, 50277),
    r"meta-llama/Llama-2-.*|mistralai/Mistral-7B-v0\.1": (32000,),
    r"meta-llama/(Meta-)?Llama-3.*": (128000, 128256),
    r"HuggingFaceTB/(cosmo2-tokenizer|SmolLM2?-.*)": (49152,),
}


class Metadata(NamedTuple):
    tokenizer: str
    width: int | None
    token_count: int

    @classmethod
    def read(cls, file: File) -> "Metadata | None":
        text = file.head.decode(errors="surrogateescape")
        # Without the third line, the count may have lost its last digits.
        match = re.match(r"([^\0\n]*?)(?:\|([24]))?\r?\n([0-9]{1,18})\r?\n", text)
        if not match or ("|" in match[1] and not match[2]):
            return None
        return cls(match[1], int(match[2]) if match[2] else None, int(match[3]))

    def encode(self) -> bytes:
        thousands, digits = divmod(len(str(self.token_count)) - 1, 3)
        prefix = ("", *"kMGTPE")[thousands]
        rounded = f"{self.token_count / 1000**thousands:.{2 - digits}f} {prefix}T"
        first_line = f"{self.tokenizer}|{self.width}" if self.width else self.tokenizer
        text = f"{first_line}\n{self.token_count}\n{rounded}"
        return text.encode(errors="surrogateescape")

    def is_certainly_not_from(self, tokenizer: Tokenizer) -> bool:
        if self.tokenizer == tokenizer.name or self.tokenizer.startswith(UNKNOWN_TOKENIZER):
            return False
        for pattern, sizes in _KNOWN_SIZES.items():
            if re.fullmatch(pattern, self.tokenizer):
                return tokenizer.base_size not in sizes and tokenizer.size not in sizes
        return False
