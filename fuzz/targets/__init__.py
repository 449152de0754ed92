"""Seeds and oracles. Any exception but a `TokshardError` is a fault."""

from fuzz.targets import containers, descriptions, records, shards

TARGETS = shards.TARGETS | containers.TARGETS | records.TARGETS | descriptions.TARGETS
