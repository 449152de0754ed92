"""A Hugging Face tokenizer: a vocabulary, the tokens added to it, and its markers."""

from collections.abc import Mapping

from tokshard.core.errors import UnreadableError
from tokshard.core.vocabulary import MARKERS, Tokenizer
from tokshard.vocab.base import Base, gaps_between
from tokshard.vocab.codec import SplicingCodec, spelt_bytes
from tokshard.vocab.lazy import once
from tokshard.vocab.sidecars import Sidecars

_CONVENTIONAL = {
    "eos": ("[SEP]", "<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>"),
    "bos": ("[CLS]", "<|begin_of_text|>", "<|startoftext|>", "<bos>", "<s>"),
    "pad": ("[PAD]", "<pad>", "<|padding|>"),
    "unk": ("[UNK]", "<unk>"),
}
_BERT_ROLES = {"eos": "sep", "bos": "cls"}


def assemble(name: str, base: Base, sidecars: Sidecars) -> Tokenizer:
    pieces = _all_pieces(base, sidecars)
    ids = {piece: token for token, piece in pieces.items()}
    base_size = max(base.pieces) + 1
    markers = {role: _marker(role, base, sidecars, ids) for role in MARKERS}
    literals = {
        token: piece
        for token, piece in pieces.items()
        if token in base.unspoken or base.pieces.get(token) != piece
    }
    special = {*literals, *base.special, *base.added, *sidecars.decoder, *markers.values()}
    special.update(ids.get(piece) for piece in (*sidecars.specials, *sidecars.added))
    # A bare vocab.json, such as BART's, leaves <mask> to the tokenizer's class.
    special.update(ids.get(piece) for piece in (*base.markers.values(), "<mask>"))
    codec = once(lambda: SplicingCodec(base, literals))

    def token_bytes(token: int) -> bytes:
        if token in literals:
            return (base.separator + literals[token]).encode(errors="surrogatepass")
        return spelt_bytes(base, token) or codec().piece(token).encode()

    return Tokenizer(
        name=name,
        size=max(pieces) + 1,
        base_size=base_size,
        added={token: literals[token] for token in sorted(literals) if token >= base_size},
        gaps=gaps_between(pieces),
        eos=markers["eos"],
        bos=markers["bos"],
        pad=markers["pad"],
        unk=markers["unk"],
        spellings={token: pieces[token] for token in markers.values() if token is not None},
        special_ids=frozenset(
            token for token in special if token is not None and token < base_size
        ),
        files=(*base.files, *sidecars.paths.values()),
        codec=codec,
        token_bytes=token_bytes,
    )


def _all_pieces(base: Base, sidecars: Sidecars) -> dict[int, str]:
    # The later ones may rename a token, as is done with reserved ones.
    pieces = {**base.pieces, **sidecars.decoder, **base.added}
    known = {*base.pieces.values(), *pieces.values()}
    for piece, token in sidecars.added.items():
        if pieces.setdefault(token, piece) != piece and piece not in known:
            raise UnreadableError(
                sidecars.paths["added_tokens.json"],
                f"gives {piece!r:.40} the id {token}, which belongs to {pieces[token]!r:.40}",
                "it was saved for another vocabulary: restore that one, or remove this file",
            )
    known.update(sidecars.added)
    unnumbered = [piece for piece in dict.fromkeys(sidecars.specials) if piece not in known]
    return pieces | dict(enumerate(unnumbered, max(pieces) + 1))


def _marker(role: str, base: Base, sidecars: Sidecars, ids: Mapping[str, int]) -> int | None:
    stated = sidecars.named.get(role) or sidecars.named.get(_BERT_ROLES.get(role, role))
    if stated or role in sidecars.named:
        return ids.get(stated) if stated else None
    token = sidecars.model_markers[role]
    if isinstance(token, list) and token:  # chat models stop at any of several
        token = token[0]
    if isinstance(token, str) and token.isdecimal() and len(token) < 10:
        token = int(token)
    if isinstance(token, int | float) and not isinstance(token, bool) and token in ids.values():
        return int(token)
    usual = [base.markers[role]] if role in base.markers else _CONVENTIONAL[role]
    return next((ids[piece] for piece in usual if piece in ids), None)
