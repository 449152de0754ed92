"""Seeds and oracles. Any exception but a `TokshardError` is a fault."""

from fuzz.targets import descriptions, records, shards

TARGETS = shards.TARGETS | records.TARGETS | descriptions.TARGETS
