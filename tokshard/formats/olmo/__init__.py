"""OLMo's shards (dolma's tokenizer/memmap_writer.py): a bare array named .npy, and its table."""

from tokshard.core.dtypes import UINT16, UINT32
from tokshard.formats import llmc, npy
from tokshard.formats.base import Format, Naming, Rewriting
from tokshard.formats.olmo import mask, table
from tokshard.formats.olmo.checks import TRAITS, check_sidecars, open_olmo
from tokshard.formats.olmo.table import table_path
from tokshard.storage.local import File
from tokshard.storage.paths import is_offered, lexists


class _WithMask(Naming):
    def token_file(self, path: str) -> str | None:
        tokens = mask.tokens_path(path)
        return tokens if tokens and lexists(tokens) else super().token_file(path)

    def companions(self, path: str) -> list[str]:
        return [*super().companions(path), *filter(None, [mask.mask_path(path)])]


def _claims(file: File) -> bool:
    if not file.path.endswith(npy.SUFFIX):
        return mask.is_partial(file.path)
    return not (npy.claims(file) or llmc.has_magic(file)) or is_offered(table_path(file.path))


def _rewriting() -> Rewriting:
    # These import NumPy, which a scan does without.
    from tokshard.formats.olmo.writer import OlmoWriter, recover

    return Rewriting(
        types=(UINT16, UINT32),
        writer=lambda *arguments: OlmoWriter(*arguments, with_tokens=True),
        recover=recover,
        sidecars=lambda shard: [table_path(shard.path)] if shard.index else [],
        index_writer=lambda *arguments: OlmoWriter(*arguments, with_tokens=False),
        mask_writer=mask.mask_writer,
        converts_masks=False,  # only a part that is named token_ids_part_N has one
    )


# A compressed table shows its end only to whoever reads all of it.
FORMAT = Format(
    TRAITS,
    _claims,
    open_olmo,
    check_sidecars,
    lambda _: False,
    _rewriting,
    is_target=True,
    naming=_WithMask(npy.SUFFIX, (table.SUFFIX,)),
)
