"""From a bug report to a scenario and its environments, by rules alone."""
