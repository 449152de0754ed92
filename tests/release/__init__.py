"""Whatever worked in release 0.1.0 goes on working: its flags, keywords and stored files.

`record.json` and `stored/` were written by that release, through `freeze.py`. If a test here fails,
change the code, not the record.
"""
