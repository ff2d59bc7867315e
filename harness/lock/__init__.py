"""From an environment to the exact packages that it holds. Start reading at `locker.py`."""
