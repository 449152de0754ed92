"""The numbers in a Hugging Face config.json, under their many names."""

from collections.abc import Sequence

from tokshard.core.errors import UnreadableError
from tokshard.vocab.defaults import text_defaults
from tokshard.vocab.files import Json

_TEXT_PARTS = ("text_config", "llm_config", "language_config", "thinker_config")
_HALVES = ("encoder", "decoder")
_ROWS = ("padded_vocab_size", "vocab_size", "src_vocab_size", "n_vocab", "n_words")
_POSITIONS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "max_sequence_length",
    "seq_length",
    "context_length",
    "model_max_length",
    "n_ctx",
    "max_encoder_position_embeddings",
    "max_target_positions",
)
# These number their positions from the padding id + 1.
_ROBERTA_STYLE = {
    "altclip_text_model",
    "bridgetower_text_model",
    "camembert",
    "clap_text_model",
    "data2vec-text",
    "esm",
    "ibert",
    "layoutlmv3",
    "lilt",
    "longformer",
    "luke",
    "markuplm",
    "mpnet",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
    "xmod",
}


def text_config(config: Json) -> Json:
    """The settings of the part that takes token ids, over those of the whole model."""
    for key in (*_TEXT_PARTS, *_HALVES):
        if isinstance(config.get(key), dict):
            part = text_config(config[key])
            if key in _TEXT_PARTS or part.keys() & _ROWS:
                # A null does not hide the whole model's value, as that of a marker.
                stated = {name: value for name, value in part.items() if value is not None}
                types = config.get("model_type"), config[key].get("model_type")
                return config | (text_defaults(*types) if key == "text_config" else {}) | stated
    return config


def stated_rows(path: str, config: Json) -> int | None:
    return _number(path, config, _ROWS, least=1)


def stated_positions(path: str, config: Json) -> int | None:
    like_t5 = "relative_attention_num_buckets" in config and _POSITIONS[0] not in config
    like_deberta = config.get("position_biased_input") is False
    positions = _number(path, config, _POSITIONS, least=-1)  # XLNet's -1 means no limit
    if like_t5 or like_deberta or positions is None or positions < 1:
        return None
    if str(config.get("model_type")) in _ROBERTA_STYLE:
        pad = _number(path, config, ["pad_token_id"], least=0)
        if (positions := positions - (1 if pad is None else pad) - 1) < 1:
            raise UnreadableError(path, f"pad_token_id {pad} leaves no position", "correct it")
    return positions


def _number(path: str, config: Json, keys: Sequence[str], least: int) -> int | None:
    for key in keys:
        if (value := config.get(key)) is not None:
            if type(value) is not int or value < least:
                cause = f"{key} is {value!r:.40}, not an integer of at least {max(least, 0)}"
                raise UnreadableError(path, cause, "correct it")
            return value
    return None
