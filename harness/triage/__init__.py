"""`harness triage`: from a bug report to its culprit and its fix.

Start at `triage.py`. The report's reader, `intake`, only proposes: runs decide.
"""
