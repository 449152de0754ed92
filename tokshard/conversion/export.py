"""Writing the groups of a conversion as new shards, and checking each."""

import itertools
import os
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace

from tokshard.conversion.groups import Group
from tokshard.conversion.target import Target, file_name
from tokshard.conversion.unwanted import Unwanted
from tokshard.core.dtypes import TokenType
from tokshard.core.errors import DamagedDataError
from tokshard.core.rewrites import WrittenShard
from tokshard.core.settings import Settings
from tokshard.core.shard import Shard
from tokshard.formats.base import Create, Origin, Writer
from tokshard.rules.cuts import are_pieces_of_a_stream
from tokshard.rules.loading import judge_loading
from tokshard.storage.output import Output
from tokshard.storage.transaction import Transaction, require_absent
from tokshard.tokens.source import TokenSource
from tokshard.workers.pool import Workers
from tokshard.workers.progress import Progress
from tokshard.write.recipe import follow
from tokshard.write.sharding import Sharder, Shuffler
from tokshard.write.verify import examine_staged, require_counts, unsound


@dataclass
class Export:
    transaction: Transaction
    settings: Settings
    target: Target
    workers: Workers
    progress: Progress
    out: str
    unwanted: Unwanted
    written: list[WrittenShard] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # documents, by the reason
    notes: list[str] = field(default_factory=list)

    def write(self, group: Group) -> int:
        """Returns the number of documents."""
        rewriting, staged = self.target.rewriting, dict[str, dict[str, str]]()
        names = {shard.tokenizer_name for shard in group.shards}
        name, tokenizer = names.pop() if len(names) == 1 else None, self.settings.tokenizer
        origin = Origin(name or (tokenizer.name if tokenizer else None), tokenizer=tokenizer)
        origin = self._for_text(origin, group) if self.target.is_text else origin
        if (note := rewriting.after_conversion(origin, group.dtype)) and note not in self.notes:
            self.notes.append(note)

        def make_writer(create: Create, name: str) -> Writer:
            return rewriting.writer(create, name, group.dtype, origin)

        documents, token_counts = self._pour(group, group.dtype, make_writer, staged)
        if group.has_masks and rewriting.mask_writer:
            # The same rows and the same seed give the same shards.
            self._pour(group, None, rewriting.mask_writer, staged)
        for (name, files), tokens in zip(staged.items(), token_counts, strict=True):
            path, kind = os.path.join(self.out, name), "text"
            if not self.target.is_text:
                staged_path = os.path.join(self.transaction.record.folder, name)
                shard, kind = self._verify(staged_path, files, group, tokens), group.dtype.name
                self._require_loadable(replace(shard, path=path), token_counts)
            self.written.append(WrittenShard(path=path, dtype=kind, tokens=tokens))
        return documents

    def _for_text(self, origin: Origin, group: Group) -> Origin:
        settings, tokenizer = self.settings, self.settings.tokenizer
        assert tokenizer is not None
        members = [each for stream in group.streams for each in stream.members]
        # The id that ends every document of an index may be a full stop.
        shown = {each.delimiter.id for each in members if each.delimiter}
        markers = {
            token
            for token in shown
            if token in tokenizer.special_ids or token >= tokenizer.base_size
        }
        markers |= {
            each
            for each in (settings.eot, settings.bos, tokenizer.bos, tokenizer.eos)
            if isinstance(each, int)
        }
        are_packed = all(
            each.shard.index and are_pieces_of_a_stream(each.summary) for each in members
        )
        counted_first = next(iter(members[0].summary.candidates), None)
        return origin._replace(
            markers=markers | settings.padding,
            separator=counted_first if are_packed else None,
        )

    def _pour(
        self,
        group: Group,
        dtype: TokenType | None,
        make_writer: Callable[[Create, str], Writer],
        staged: dict[str, dict[str, str]],
    ) -> tuple[int, list[int]]:
        """The tokens, or with no `dtype` their mask. Returns the rows and the shards' sizes."""
        target, numbers, width = self.target, itertools.count(), dtype.width if dtype else 1
        is_indexed = target.is_indexed

        def new_writer() -> Writer:
            name = file_name(group.label, next(numbers), target)
            return make_writer(self._creator(staged.setdefault(name, {})), name)

        whole = is_indexed or (group.has_documents and not target.traits.documents_cross_files)
        sharder = Sharder(new_writer, width, target.shard_tokens or 2**62, whole_documents=whole)
        writer: Writer = sharder
        if target.seed is not None:
            writer = Shuffler(sharder, width, target.seed, self.transaction.record.path)
        documents = 0
        with closing(writer):
            for stream in group.streams:
                recipe = stream.recipe(
                    self.unwanted, group.position, self.settings.padding, for_an_index=is_indexed
                )
                mask = None if dtype else (TokenSource.of_masks(*stream.shards), writer)
                effect = follow(recipe, stream.documents, writer=writer, dtype=dtype, mask=mask)
                documents += effect.documents - effect.documents_dropped.total()
                if dtype:
                    self.left_out += effect.documents_dropped
                    self.progress.advance(sum(shard.token_count for shard in stream.shards))
            writer.finish()
        return documents, sharder.token_counts

    def _creator(self, files: dict[str, str]) -> Create:
        def create(name: str) -> Output:
            require_absent([os.path.join(self.transaction.record.folder, name)])
            output = self.transaction.create(name)
            files[name] = output.path
            return output

        return create

    def _verify(self, path: str, files: dict[str, str], group: Group, tokens: int) -> Shard:
        settings = replace(
            self.settings,
            format=self.target.traits.name,
            dtype=group.dtype,
            eot="none",
            column=None,
        )
        shard, summary, _ = examine_staged(path, files, None, settings, self.workers.spread)
        require_counts(shard, tokens, None)
        ids = (summary.lowest, summary.highest) if summary and summary.runs else ()
        if any(token not in group.ids for token in ids):
            raise unsound(path, "it holds ids that its source does not")
        return shard

    def _require_loadable(self, shard: Shard, series_tokens: list[int]) -> None:
        for finding in judge_loading(shard, self.settings):
            if self.settings.ignores(finding.rule, finding.path):
                continue
            advice = "choose another --to-dtype or --shard-tokens"
            if finding.rule == "too-small":
                advice = _how_to_grow(series_tokens, self.settings.min_shard_tokens or 1)
            raise DamagedDataError(
                f"{shard.path}: {finding.rule}: {finding.message}; nothing was written; {advice}"
            )


def _how_to_grow(series_tokens: list[int], needed: int) -> str:
    total = sum(series_tokens)
    if total < needed:
        return "merge its series with another by --name, or lower the batch size"
    shards = max(min(len(series_tokens) - 1, total // needed - 1), 1)
    return f"--shard-tokens {-(-total // shards)} gives shards of an even size"
