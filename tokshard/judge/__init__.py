"""From a data set that has been read to its report."""
