"""Stands in for Salt's `service` module, since a lab has no init system."""

from typing import Any

__salt__: dict[str, Any]


def restart(name: str) -> bool:
    """Leaves the mark `restarted-NAME`."""
    __salt__["lab.mark"](f"restarted-{name}")
    return True
