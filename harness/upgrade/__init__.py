"""`harness upgrade`: the newest stack on which an environment's scenarios all pass."""
