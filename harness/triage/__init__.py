"""`harness triage`: from a bug report to the release that brings the bug, and the one that fixes it.

Start at `triage.py`. The report's reader, `intake`, only proposes: runs decide.
"""
