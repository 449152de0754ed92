"""The rules whose fixes a repair has to tell apart."""

BAD_IDS, NEW_HEADER_RULE = "out-of-vocab", "bad-magic"
TOO_LONG, REPETITION = "too-long", "repetition"
HOLE_RULES = ("zero-fill", "constant-run", REPETITION)
DAMAGE_RULES = (BAD_IDS, *HOLE_RULES)  # which drop documents for the tokens in them


REGROUPING_RULES = ("missing-index", "bad-index", "bad-lengths", "bad-document-index")


CONTAMINATION = "contamination"
