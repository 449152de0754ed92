"""datatrove's shards, which nanotron reads (src/datatrove/pipeline/tokens/tokenizer.py)."""

from tokshard.core.dtypes import UINT16, UINT32
from tokshard.formats.base import Format, Naming, Rewriting
from tokshard.formats.datatrove.checks import TRAITS, among_siblings, check_index, open_ds
from tokshard.formats.datatrove.sidecars import INDEX, SIDECARS, SUFFIX


def _rewriting() -> Rewriting:
    # These import NumPy, which a scan does without.
    from tokshard.formats.datatrove import nanotron, writer

    return Rewriting(
        types=(UINT16, UINT32),
        writer=lambda *arguments: writer.DsWriter(*arguments, with_tokens=True),
        recover=writer.recover,
        sidecars=writer.rewritten_sidecars,
        after_new_rows=writer.consequences,
        after_conversion=nanotron.what_to_configure,
        index_writer=lambda *arguments: writer.DsWriter(*arguments, with_tokens=False),
        mask_writer=writer.mask_writer,
    )


FORMAT = Format(
    TRAITS,
    lambda file: file.path.endswith((SUFFIX, SUFFIX + INDEX)),
    open_ds,
    check_index,
    rewriting=_rewriting,
    is_target=True,
    among_siblings=among_siblings,
    naming=Naming(SUFFIX, tuple(SUFFIX + each for each in SIDECARS), SUFFIX + INDEX),
)
