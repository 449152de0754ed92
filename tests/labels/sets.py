"""Fine-tuning sets whose trained tokens are known by construction, in each way to store them."""

import re
from pathlib import Path
from typing import NamedTuple

import tokshard
from tests.column_writers import write_arrow, write_parquet
from tests.format_writers import ends_of, write_table
from tests.make_fixtures import TEXTS, encode, write_byte_tokenizer
from tests.writers import EOT, VOCAB, flat, words, write_megatron, write_raw

LABEL_RULES = {
    *("label-mismatch", "all-masked", "eot-masked", "nothing-masked", "wrong-turns"),
    *("padding-trained", "labels-shifted", "bad-packing", "out-of-vocab", "bad-checksum"),
    "unreadable",
}
STORAGES = ("labels", "parquet", "assistant_masks", "completion_mask", "pair", "olmo")
COUNT = 60


class Row(NamedTuple):
    ids: list[int]
    trained: list[int]

    @classmethod
    def of(cls, *parts):
        """Each part is some ids, and whether they are trained."""
        ids = [token for tokens, _ in parts for token in tokens]
        return cls(ids, [int(bool(flag)) for tokens, flag in parts for _ in tokens])

    @property
    def labels(self):
        return [token if flag else -100 for token, flag in zip(*self, strict=True)]

    def cut(self, start, stop):
        return Row(self.ids[start:stop], self.trained[start:stop])

    def padded(self, width, pad, trained=0, side="right"):
        filler = Row.of(([pad] * (width - len(self.ids)), trained))
        return joined([self, filler] if side == "right" else [filler, self])


def joined(rows):
    return Row([t for row in rows for t in row.ids], [f for row in rows for f in row.trained])


def prompt(n):
    return words(8 + n % 7, 2 * n).tolist()


def answer(n):
    return words(5 + n % 23, 2 * n + 1).tolist()


def example(n, trains_prompt=0, trains_end=1):
    return Row.of((prompt(n), trains_prompt), (answer(n), 1), ([EOT], trains_end))


EXAMPLES = [example(n) for n in range(COUNT)]


def write_table_of(rows, path="d/train.arrow", **columns):
    usual = {"input_ids": [row.ids for row in rows], "labels": [row.labels for row in rows]}
    return write_arrow(path, **{k: v for k, v in (usual | columns).items() if v is not None})


def write_olmo_part(rows, number=0):
    ends = ends_of([row.ids for row in rows])
    write_table(f"d/token_ids_part_{number:04}.npy", zip([0, *ends], ends, strict=False))
    write_raw(f"d/labels_mask_part_{number:04}.npy", flat(row.trained for row in rows), "uint8")
    return write_raw(f"d/token_ids_part_{number:04}.npy", flat(row.ids for row in rows))


def store(rows, storage="labels"):
    """Returns the path of the ids."""
    ids, labels = [row.ids for row in rows], [row.labels for row in rows]
    if storage == "olmo":
        return write_olmo_part(rows)
    if storage == "pair":
        write_megatron("d/sft_label_document.bin", labels, "int32")
        return write_megatron("d/sft_text_document.bin", ids, "int32")
    if storage == "parquet":
        columns = {"input_ids": ids, "labels": labels}
        return write_parquet("d/train.parquet", columns, row_group_size=25)
    if storage == "labels":
        return write_table_of(rows)
    return write_table_of(rows, labels=None, **{storage: [row.trained for row in rows]})


def findings(**stated):
    """Those about labels, by rule."""
    usual = (
        {"ignore": "tokenizer-mismatch"} if "tokenizer" in stated else {"vocab": VOCAB, "eot": EOT}
    )
    stated = usual | stated
    chosen = [each for each in tokshard.scan("d", **stated).findings if each.rule in LABEL_RULES]
    assert len({each.rule for each in chosen}) == len(chosen), chosen
    return {each.rule: each for each in chosen}


def the(rule, severity="warning", **stated):
    found = findings(**stated)
    assert [(name, each.severity) for name, each in found.items()] == [(rule, severity)], found
    return found[rule]


def rows_in(finding):
    return finding.count, [each.document for each in finding.examples]


class Template(NamedTuple):
    """As the model's own chat template writes a turn."""

    special: tuple[str, ...]
    headers: dict[str, str]
    ends: dict[str, str]
    gap: str = ""

    @classmethod
    def alike(cls, special, header, end, gap="", answerer="assistant"):
        roles = {"system": "system", "user": "user", "assistant": answerer, "tool": "tool"}
        headers = {role: header.format(name) for role, name in roles.items()}
        return cls(special, headers, dict.fromkeys(roles, end), gap)

    def tokenizer(self):
        write_byte_tokenizer(Path("t"), self.special)
        return "t"

    def encode(self, text):
        ids = {piece: n for n, piece in enumerate(("<|endoftext|>", *self.special), 256)}
        pieces = re.split(f"({'|'.join(map(re.escape, ids))})", text)
        return [t for piece in pieces for t in ([ids[piece]] if piece in ids else encode(piece))]

    def chat(self, turns, is_trained=None):
        """`is_trained` takes a turn's number, its role, and header, text, end or gap."""
        is_trained = is_trained or trains_answers
        return Row.of(
            *(
                (self.encode(piece), is_trained(number, role, part))
                for number, (role, text) in enumerate(turns)
                for part, piece in {
                    "header": self.headers[role],
                    "text": text,
                    "end": self.ends[role],
                    "gap": self.gap,
                }.items()
            )
        )


def trains_answers(_number, role, part):
    return role == "assistant" and part in ("text", "end")


def turns(n, exchanges=2):
    roles = ["user", "assistant"] * exchanges
    return [(role, TEXTS[(n + k) % 12][: 20 + n % 17].strip()) for k, role in enumerate(roles)]


_LLAMA3 = "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"
_INST = {"user": "[INST] ", "assistant": " [/INST] "}, {"user": "", "assistant": "</s>"}
CHATML = Template.alike(("<|im_start|>", "<|im_end|>"), "<|im_start|>{}\n", "<|im_end|>", "\n")
TEMPLATES = {
    "chatml": CHATML,
    "llama3": Template.alike(_LLAMA3, "<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>"),
    "gemma": Template.alike(
        ("<start_of_turn>", "<end_of_turn>"), "<start_of_turn>{}\n", "<end_of_turn>", "\n", "model"
    ),
    "phi3": Template.alike(("<|user|>", "<|assistant|>", "<|end|>"), "<|{}|>\n", "<|end|>", "\n"),
    "phi4": Template.alike(
        (*CHATML.special, "<|im_sep|>"), "<|im_start|>{}<|im_sep|>", "<|im_end|>"
    ),
    # OLMo 2's tokenizer has ChatML's tokens, and its template does not use them.
    "tulu": Template.alike(CHATML.special, "<|{}|>\n", "", "\n")._replace(
        ends={"user": "", "assistant": "<|endoftext|>"}
    ),
    "llama2": Template(("</s>",), *_INST),
    "mistral": Template(("</s>", "[INST]", "[/INST]"), *_INST),
}
