"""Promoting an image that passed, and checking it again later."""
