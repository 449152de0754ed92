"""Which column of a table holds the token ids, and which others describe them."""

from collections.abc import Mapping
from typing import NamedTuple

from tokshard.core.dtypes import TokenType
from tokshard.core.settings import Settings
from tokshard.core.shard import Skipped

USUAL_NAMES = ("input_ids", "token_ids", "tokens", "ids")  # the likeliest first
_LABELS = ("labels", "assistant_masks", "completion_mask")
_ROLES = (*_LABELS, "attention_mask", "position_ids", "seq_lengths")
_LISTED = 8


class IntegerColumn(NamedTuple):
    name: str
    dtype: TokenType
    is_flat: bool = False  # a row is one integer, not a list
    is_bits: bool = False  # a list of booleans, which is read as 0 and 1


class ChosenColumns(NamedTuple):
    tokens: IntegerColumn
    others: dict[str, IntegerColumn]  # by their role
    all_names: tuple[str, ...]


def choose_columns(
    path: str, kind: str, columns: Mapping[str, IntegerColumn | None], settings: Settings
) -> ChosenColumns | Skipped:
    """`columns` has all of the table's, and None for those that do not hold integers."""
    lists = {name: each for name, each in columns.items() if each and not each.is_flat}
    columns = {name: None if each and each.is_bits else each for name, each in columns.items()}
    # Beside other columns, flat integers named ids are the numbers of the rows.
    candidates = [name for name in lists if columns[name]]
    usual = [name for name in USUAL_NAMES if name in (candidates if len(columns) > 1 else columns)]
    name = settings.column or next(iter(usual), None)
    if name is not None and (tokens := columns.get(name)):
        if (
            tokens.is_flat
            or name.endswith(_ROLES)
            or (usual and name not in usual[:1] and not name.endswith("input_ids"))
        ):
            return ChosenColumns(tokens, {}, (*columns,))
        prefix = name.removesuffix("input_ids") if name.endswith("input_ids") else ""
        roles = {role: lists[prefix + role] for role in _ROLES if prefix + role in lists}
        return ChosenColumns(tokens, roles, (*columns,))
    # Words are often named tokens, and the numbers of the rows ids. These two are unmistakable.
    for name in () if settings.column else filter(columns.__contains__, USUAL_NAMES[:2]):
        reason = f"{kind} whose column {name} does not hold a list of integers in each row"
        advice = "store each row as one flat list; return_tensors puts a second list around it"
        return Skipped(path, reason, holds_tokens=True, advice=advice)
    wanted = f"no column of integers named {settings.column}" if settings.column else ""
    if others := candidates or [*columns][: len(columns) == 1 and all(columns.values())]:
        listed = f"{_some(others)} may hold token ids"
        reason = f"{kind} with {wanted or 'no column of a usual name'}, but {listed}"
        return Skipped(path, reason, holds_tokens=True, advice="name that column with --column")
    reason = f"{kind} with {wanted or 'no column of token ids'}; it has {_some([*columns])}"
    return Skipped(path, reason)


def has_labels(roles: Mapping[str, object]) -> bool:
    return any(role in roles for role in _LABELS)


def _some(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + " and more" * (len(names) > _LISTED) or "no columns"
