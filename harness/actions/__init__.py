"""What a GitHub Actions run needs beyond the plain commands."""
