"""What a row of the table of settings says, and how each kind of value is checked."""

import enum
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from tokshard.core.catalogue import find_rule
from tokshard.core.dtypes import INT64, TOKEN_TYPES, UINT64, TokenType
from tokshard.core.errors import TokshardError
from tokshard.core.wording import unknown

StrPath = str | os.PathLike[str]
MAX_JOBS = 1024
MAX_ROWS = 1 << 20  # of one step
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9, "t": 10**12}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

Parse = Callable[[str, Any], Any]  # takes the setting's name for its errors, and the value


class Kind(NamedTuple):
    metavar: str
    types: tuple[type, ...] = (str,)  # that a config file may give
    parse: Parse = lambda _, value: value
    is_repeatable: bool = False
    word: str | None = None  # that may stand in place of a number
    # In a config file, such a value starts from the file's folder.
    place: Literal["path", "glob", "path or name"] | None = None

    def repeated(self, collect: Callable[[Iterable[Any]], Any] = tuple) -> "Kind":
        def parse(name: str, values: Any) -> Any:
            return collect(self.parse(name, value) for value in several(values))

        return self._replace(types=(*self.types, list), parse=parse, is_repeatable=True)


class Scope(enum.Enum):
    """What a setting is about."""

    SOURCE = enum.auto()  # a [[source]] inherits it, or has its own
    TOTAL = enum.auto()  # all the paths of the file or of a [[source]], and no part of them
    JOB = enum.auto()  # the whole run
    RECORD = enum.auto()  # the whole run, if that is over all the paths of the file


class Option(NamedTuple):
    name: str  # the library's keyword; the flag and the config key have dashes
    kind: Kind
    commands: tuple[str, ...]
    help: str | None  # None if only a config file can give it
    scope: Scope = Scope.SOURCE
    # If not, only the rules see it: the scan cache stays valid, and `show` has no use for it.
    changes_reading: bool = True

    @property
    def key(self) -> str:
        return self.name.replace("_", "-")


def several(values: Any) -> Iterable[Any]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TokshardError(f"{name} must be a whole number, not {value!r}")
    if value < lowest:
        raise TokshardError(f"{name} must be at least {lowest}, not {value}")
    if value > highest:
        raise TokshardError(f"{name} must be at most {highest}, not {value}")
    return operator.index(value)


def token_count(name: str, value: int | str | None, highest: int = 2**62) -> int | None:
    """Also takes text such as 100M, 1.5B or 5,000."""
    if isinstance(value, str):
        # A decimal comma stays, to be refused: 10,3B is not 103B.
        text = re.sub("_|,(?![0-9]{1,2}[a-z]?$)", "", value.lower())
        if not (match := re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]+)?)([kmgbt]?)", text)):
            raise TokshardError(f"{name} is a count such as 100M or 5000, not {value!r}")
        value = round(float(match[1]) * _UNITS[match[2]])
    return None if value is None else whole_number(name, value, 1, highest)


def parse_split(value: str | Iterable[float]) -> tuple[float, ...]:
    """Three weights, as Megatron's --split."""
    words = re.split(r"[,/ ]+", value.strip()) if isinstance(value, str) else several(value)
    try:
        weights = [float(word) for word in words]
    except (TypeError, ValueError):
        weights = []
    if not (0 < sum(weights) < 1e300 and min(weights) >= 0 and len(weights) <= 3):
        raise TokshardError(f"split is up to three weights, as in 969,30,1, not {value!r}")
    return (*weights, 0.0, 0.0)[:3]


def _between(lowest: int, highest: int, word: str | None = None) -> Parse:
    return lambda name, value: (
        word if word and value == word else whole_number(name, value, lowest, highest)
    )


def _rounded_count(name: str, value: int | str) -> range:
    """10.3B is all that rounds to it."""
    count = token_count(name, value)
    assert count is not None
    number, unit = str(value)[:-1], _UNITS.get(str(value)[-1].lower(), 1)
    half = unit // 10 ** len(number.partition(".")[2]) // 2
    return range(count - half, count + max(half, 1))


def _token_type(name: str, value: Any) -> TokenType:
    if str(value) not in TOKEN_TYPES:
        raise TokshardError(unknown(name, value, TOKEN_TYPES))
    return TOKEN_TYPES[str(value)]


def _path(_: str, path: StrPath) -> str:
    return os.fsdecode(path)


def _existing_folder(name: str, path: StrPath) -> str:
    if not os.path.isdir(path):
        raise TokshardError(f"{os.fsdecode(path)}: no such folder; check --{name}")
    return os.fsdecode(path)


def _seconds(name: str, age: Any) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])|0", str(age))):
        raise TokshardError(f"{name} is an age such as 7d, 12h or 0, not {age!r}")
    return float(match[1]) * _SECONDS[match[2]] if match[1] else 0


def parse_share(name: str, value: float | str) -> float:
    text = str(value)
    try:
        share = float(text.removesuffix("%"))
    except ValueError:
        share = -1
    share /= 100 if text.endswith("%") or share > 1 else 1
    if not 0 <= share <= 1:
        raise TokshardError(f"{name} is a share, as in 0.2 or 20%, not {value!r}")
    return share


def _whole_numbers(name: str, value: Any) -> tuple[int, ...]:
    words = re.split(r"[,\s]+", value.strip()) if isinstance(value, str) else several(value)
    numbers = [int(w) if re.fullmatch("[0-9]{1,18}", str(w)) else None for w in words]
    if None in numbers:
        raise TokshardError(f"{name} is a list of whole numbers, as in 16,16,5000, not {value!r}")
    return tuple(number or 0 for number in numbers)


def _rampup(name: str, value: Any) -> tuple[int, ...]:
    if len(numbers := _whole_numbers(name, value)) != 3 or 0 in numbers[:2]:
        raise TokshardError(f"{name} is START,INCREMENT,SAMPLES, as in 16,16,5000, not {value!r}")
    return numbers


def _schedule(name: str, value: str) -> tuple[tuple[int, int], ...]:
    """As Megatron reads it: it cuts 2.3B off, where rounding would give one token more."""
    amount = r"([0-9]{1,18}(?:\.[0-9]+)?(?:e\+?[0-9]{1,2})?)([kmbt]?)"
    entries = [re.fullmatch(f"{amount}:{amount}", w) for w in re.findall(r"[^,\s]+", value.lower())]
    pairs = sorted(
        (int(float(each[1]) * _UNITS[each[2]]), int(float(each[3]) * _UNITS[each[4]]))
        for each in entries
        if each
    )
    is_whole = len(entries) == len(dict(pairs)) and all(0 < rows <= MAX_ROWS for _, rows in pairs)
    if not (pairs and is_whole and pairs[0][0] == 0):
        raise TokshardError(
            f'{name} is TOKENS:ROWS pairs from 0 on, as in "0:768 250B:1536", not {value!r}'
        )
    return tuple(pairs)


def _ignorable(_: str, name: str) -> str:
    if (rule := find_rule(name).name) in ("unreadable", "interrupted-repair"):
        raise TokshardError(f"{rule} cannot be ignored; leave those paths out instead")
    return rule


def _rules_by_glob(name: str, table: Mapping[str, Any]) -> tuple[tuple[str, frozenset[str]], ...]:
    return tuple((glob, RULE_NAMES.parse(name, rules)) for glob, rules in table.items())


SWITCH = Kind("", (bool,))
COUNT = Kind("N", (int,), _between(1, INT64.highest))
THREADS = Kind("N", (int,), _between(1, MAX_JOBS))
ROWS = Kind("N", (int,), _between(1, MAX_ROWS))
ROW_LENGTH = Kind("N", (int,), _between(1, 1 << 24))
SEED = Kind("S", (int,), _between(0, 2**256))
ITERATIONS = Kind("A,B", (str, list, int), _whole_numbers)
RAMPUP = Kind("START,INCREMENT,SAMPLES", (str, list), _rampup)
SCHEDULE = Kind("TOKENS:ROWS,...", parse=_schedule)
TOKEN_ID = Kind("ID", (int,), _between(INT64.lowest, UINT64.highest))
ID_OR_NONE = Kind(
    "ID|none", (int, str), _between(INT64.lowest, UINT64.highest, "none"), word="none"
)
LENGTH = Kind("N|model", (int, str), _between(1, INT64.highest, "model"), word="model")
TOKEN_COUNT = Kind("N", (int, str), token_count)
ROUNDED_COUNT = Kind("N", (int, str), _rounded_count)
TOKEN_TYPE = Kind("TYPE", parse=_token_type)
WEIGHTS = Kind("A,B,C", (str, list), lambda _, value: parse_split(value))
SHARE = Kind("SHARE", (float, int, str), parse_share)
AGE = Kind("AGE", parse=_seconds)
NAME_OR_PATH = Kind("NAME", place="path or name")
FILE = Kind("FILE", parse=_path, place="path")
FOLDER = FILE._replace(metavar="DIR")
EXISTING_FOLDER = FOLDER._replace(parse=_existing_folder)
GLOBS = Kind("GLOB", parse=_path, place="glob").repeated()
RULE_NAMES = Kind("RULE", parse=_ignorable).repeated(frozenset)
RULES_BY_GLOB = Kind("", (dict,), _rules_by_glob, place="glob")
