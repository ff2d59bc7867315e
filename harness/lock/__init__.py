"""From an environment to the exact packages that it holds."""
