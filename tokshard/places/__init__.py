"""`scan --places`: every place of every finding, where a report has only the first few."""
