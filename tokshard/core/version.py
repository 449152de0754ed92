VERSION = "0.1.0"


SCHEMA = 1  # of every JSON output
