"""Custom."""

__all__: list[str] = []
