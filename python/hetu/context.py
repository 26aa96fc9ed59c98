"""Scopes that place the nodes built within them."""

from .graph._placement import DeviceGroup, context, get_current_context, group_for

__all__ = ["DeviceGroup", "context", "get_current_context", "group_for"]
