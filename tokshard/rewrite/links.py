"""Shards that the paths reach both by their own name and through symbolic links."""

import os
from collections.abc import Callable, Sequence

from tokshard.check.survey import Survey


def has_links(survey: Survey) -> bool:
    files = (file.path for shard in survey.shards for file in shard.files)
    return any(map(os.path.islink, (*survey.second_names, *files)))


def by_their_own_names(survey: Survey, look: Callable[[Sequence[str]], Survey]) -> Survey:
    """Repairing the file itself repairs every link to it. Replacing a link would leave the rest."""
    own_names = {
        first: second
        for second, first in survey.second_names.items()
        if os.path.islink(first) and not os.path.islink(second)
    }
    if not own_names:
        return survey
    again = look([own_names.get(path, path) for path in survey.outcomes])
    second_names = {
        name: own_names.get(first, first)
        for name, first in (*survey.second_names.items(), *own_names.items())
        if name != own_names.get(first)
    }
    return again._replace(failures=survey.failures, second_names=second_names)
