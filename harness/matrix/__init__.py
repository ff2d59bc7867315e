"""From matrix.yaml to environments, scenarios and cells."""
