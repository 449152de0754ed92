"""Real text, and real tokenizers that are run by their own libraries, not by tokshard."""

import functools
import json
import random
import sysconfig
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

from tests.hub import BART, BERT, GPT2, SMOLLM, T5, XLMR, hub_folder

_LINES = """\
渡轮六点出发。如果到那时雾还没有散，它照样开船，只是开得慢一些。
豆子要泡一整夜，先用大火煮十分钟，再用小火炖到中午。
灯塔不需要对船只有什么看法，它只需要待在海图上标出的位置。
果园里的树九棵排成一行，没有人记得为什么，而拖拉机只能容下八棵。
修补自行车内胎，首先要找到漏洞，一桶水就能让它冒出气泡。
夜の列車は四両編成で、一両は眠る人のため、三両は眠れない人のためです。
蜜蜂は踊って道を教えます。角度が方向を、長さが距離を表します。🐝🌼
Соль понижает температуру замерзания воды, поэтому гавань не замерзает.
도서관은 토요일마다 사다리를 빌려 줍니다. 사다리는 늦게 돌아옵니다.
""".splitlines()  # noqa: RUF001

PROSE = [text[:3000] for text in topics.values() if len(text) > 600]
CODE = [
    p.read_text("utf-8")[: 2500 + 7 * n]
    for n, p in enumerate(sorted(Path(sysconfig.get_path("stdlib")).glob("[a-p]*.py"))[:60])
]
ASIAN = ["".join(random.Random(n).sample(_LINES, 3 + n % 6)) for n in range(60)]
SENTENCES = [s for text in PROSE for s in " ".join(text.split()).split(". ") if len(s) > 20]


class Writer(NamedTuple):
    name: str  # for --tokenizer
    encode: Callable[[str], list[int]]
    eos: int

    def documents(self, texts):
        return [[*self.encode(text), self.eos] for text in texts]


@functools.cache
def tiktoken_gpt2():
    """tiktoken's own download is not always reachable, so its ranks come from the same ids."""
    import tiktoken

    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    hidden = [byte for byte in range(256) if byte not in visible]
    byte_of = {chr(b): b for b in visible} | {chr(256 + n): b for n, b in enumerate(hidden)}
    vocab = json.loads((hub_folder(GPT2) / "vocab.json").read_text("utf-8"))
    ranks = {bytes(map(byte_of.get, piece)): n for piece, n in vocab.items() if n < 50256}
    words = r"""'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""
    special = {"<|endoftext|>": 50256}
    return tiktoken.Encoding("gpt2", pat_str=words, mergeable_ranks=ranks, special_tokens=special)


@functools.cache
def writer(name):
    if name == "tiktoken":
        return Writer("gpt2", tiktoken_gpt2().encode_ordinary, 50256)
    if name == "spiece":
        from sentencepiece import SentencePieceProcessor

        path = str(hub_folder(T5) / "spiece.model")
        return Writer(path, SentencePieceProcessor(path).encode, 1)
    from tokenizers import Tokenizer

    repository, eos = _ON_THE_HUB[name]
    folder = hub_folder(repository)
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    library = library.compile() if hasattr(library, "compile") else library
    return Writer(
        str(folder), lambda text: [*library.encode(text, add_special_tokens=False).ids], eos
    )


_ON_THE_HUB = {
    "gpt2": (GPT2, 50256),
    "smollm": (SMOLLM, 0),
    "bart": (BART, 2),
    "t5": (T5, 1),
    "xlmr": (XLMR, 2),
    "bert": (BERT, 102),
}
NAMES = [*_ON_THE_HUB, "spiece", "tiktoken"]
SAME_IDS = [{"gpt2", "tiktoken"}, {"t5", "spiece"}]
