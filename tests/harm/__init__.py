"""Random sets whose true documents are known, what may go wrong with them, and three promises."""
