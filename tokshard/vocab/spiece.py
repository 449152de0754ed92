"""SentencePiece models. A Hugging Face class may renumber their ids, so only known ones pass."""

from tokshard.core.errors import UnreadableError
from tokshard.core.vocabulary import MARKERS
from tokshard.vocab.base import Base, Engine
from tokshard.vocab.files import RESTORE, read_bytes
from tokshard.vocab.lazy import import_extra
from tokshard.vocab.sidecars import Sidecars

# The name that XLM-R, mBART, NLLB and CamemBERT use. Each shifts the ids in its own way.
FAIRSEQ_NAME = "sentencepiece.bpe.model"

_T5 = {"t5", "mt5"}
_GEMMA = {"gemma", "gemma2", "gemma3", "gemma3text", "gemma3n", "gemma3ntext"}
_UNSHIFTED = {"llama", "mistral", "mixtral", "albert", "xlnet", *_GEMMA, *_T5}
_XLMR = "xlmroberta"
_XLMR_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]  # in place of the file's <unk>, <s> and </s>
_MAX_EXTRA_IDS = 100_000


def read_sentencepiece(path: str, sidecars: Sidecars) -> Base:
    data, library = read_bytes(path), import_extra("sentencepiece", path).SentencePieceProcessor()
    try:
        library.load_from_serialized_proto(data)
        pieces = library.id_to_piece(list(range(library.get_piece_size())))
    except (RuntimeError, ValueError) as error:
        advice = f"{RESTORE}; for Llama 3, whose file is of another kind, name its tokenizer.json"
        raise UnreadableError(path, "is not a SentencePiece model", advice) from error
    _require_known_ids(path, pieces, sidecars)
    unspoken = {
        token
        for token in range(len(pieces))
        if library.is_control(token) or library.is_unknown(token)
    }
    own = {role: getattr(library, f"{role}_id")() for role in MARKERS}
    markers = {role: pieces[token] for role, token in own.items() if token >= 0}
    engine = Engine(library.decode, library.encode)
    if sidecars.family == _XLMR:
        pieces = [*_XLMR_SPECIALS, *pieces[3:], "<mask>"]
        unspoken = {*range(len(_XLMR_SPECIALS)), len(pieces) - 1}
        engine = Engine(
            lambda ids: library.decode([token - 1 for token in ids]),
            lambda text: [token + 1 if token else 3 for token in library.encode(text)],
        )
    return Base(
        pieces=dict(enumerate(pieces)),
        files=(path,),
        engine=lambda: engine,
        added=dict(enumerate(_extra_ids(path, sidecars), len(pieces))),
        unspoken=frozenset(unspoken),
        markers=markers,
    )


def _require_known_ids(path: str, pieces: list[str], sidecars: Sidecars) -> None:
    if sidecars.family in (*_UNSHIFTED, _XLMR):
        return
    # Special tokens without ids betray a class that numbers them itself.
    unnumbered = set(sidecars.specials).difference(
        pieces, sidecars.added, sidecars.decoder.values()
    )
    if not (sidecars.family or unnumbered or path.endswith(FAIRSEQ_NAME)):
        return
    raise UnreadableError(
        path,
        f"its {sidecars.family or 'Hugging Face'} tokenizer may renumber this file's ids",
        "write a tokenizer.json with AutoTokenizer's save_pretrained and name that, or, for "
        "SentencePiece's own ids, name a copy of the file called plain.model",
    )


def _extra_ids(path: str, sidecars: Sidecars) -> list[str]:
    """T5's sentinels, which count down."""
    count = sidecars.options.get("extra_ids", 100) if sidecars.family in _T5 else 0
    if type(count) is not int or not 0 <= count <= _MAX_EXTRA_IDS:
        cause = f"extra_ids is {count!r:.40}, not an integer from 0 to {_MAX_EXTRA_IDS:,}"
        raise UnreadableError(path, cause, "correct it in tokenizer_config.json")
    return [f"<extra_id_{number}>" for number in reversed(range(count))]
