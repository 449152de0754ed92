"""What transformers assumes for a `text_config`, which it saves without its class's defaults."""

from typing import NamedTuple

from tokshard.vocab.files import Json


class _TextModel(NamedTuple):
    rows: int
    positions: int
    default_in: str = ""  # the models whose text_config is of this type, unless it names another


_TEXT_MODELS = {
    "clip_text_model": _TextModel(49408, 77, "clip"),
    "cohere2": _TextModel(256000, 8192, "aya_vision cohere2_vision"),
    "deepseek_v3": _TextModel(129280, 4096, "kimi_k25"),
    "gemma": _TextModel(256000, 8192, "paligemma"),
    "gemma2": _TextModel(256000, 8192),
    "gemma3_text": _TextModel(262208, 131072, "gemma3 shieldgemma2"),
    "gemma3n_text": _TextModel(262400, 32768, "gemma3n"),
    "gemma4_text": _TextModel(262144, 131072, "gemma4"),
    "glm4v_text": _TextModel(151552, 32768, "glm4v"),
    "llama": _TextModel(
        32000, 2048, "idefics3 llava llava_next llava_next_video smolvlm video_llava vipllava"
    ),
    "llama4_text": _TextModel(202048, 131072, "llama4"),
    "mistral": _TextModel(32000, 131072, "idefics2 mistral3"),
    "mllama_text_model": _TextModel(128256, 131072, "mllama"),
    "opt": _TextModel(50272, 2048, "blip-2 instructblip"),
    "qwen2": _TextModel(151936, 32768, "internvl llava_onevision qwen2_audio"),
    "qwen2_5_omni_text": _TextModel(152064, 32768, "qwen2_5_omni_thinker"),
    "qwen2_5_vl_text": _TextModel(152064, 32768, "qwen2_5_vl"),
    "qwen2_vl_text": _TextModel(152064, 32768, "qwen2_vl"),
    "qwen3": _TextModel(151936, 32768),
    "qwen3_5_moe_text": _TextModel(248320, 32768, "qwen3_5_moe"),
    "qwen3_5_text": _TextModel(248320, 32768, "qwen3_5"),
    "qwen3_vl_moe_text": _TextModel(151936, 128000, "qwen3_vl_moe"),
    "qwen3_vl_text": _TextModel(151936, 128000, "qwen3_vl"),
    "siglip_text_model": _TextModel(32000, 64, "siglip"),
}
# These models replace the defaults of their text model's class.
_OWN_DEFAULTS = {"glmasr": _TextModel(59264, 8192), "voxtral": _TextModel(131072, 131072)}


def text_defaults(model_type: object, text_type: object) -> Json:
    """Empty for a class that is not known here."""
    usual = (text for text in _TEXT_MODELS.values() if model_type in text.default_in.split())
    text = _OWN_DEFAULTS.get(str(model_type)) or (
        _TEXT_MODELS.get(str(text_type)) if text_type else next(usual, None)
    )
    return {"vocab_size": text.rows, "max_position_embeddings": text.positions} if text else {}
