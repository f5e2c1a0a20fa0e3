"""Hands out lessons and exercises as folders, and marks what comes back."""
