"""From observations to a verdict. Pure."""
