"""One module a format. Outside this package a format's name is only data."""
