"""Experts."""

__all__: list[str] = []
