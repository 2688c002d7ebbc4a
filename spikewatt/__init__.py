"""What a spiking network will cost on neuromorphic hardware."""

from typing import TYPE_CHECKING, Any

from spikewatt.errors import UserError

if TYPE_CHECKING:
    from spikewatt.api import Export, Result, export, profile

__all__ = ["Export", "Result", "UserError", "export", "profile"]


def __getattr__(name: str) -> Any:
    """Load the API on first use, so that the command line starts at once."""
    if name in __all__:
        from spikewatt import api

        return getattr(api, name)
    raise AttributeError(f"module 'spikewatt' has no attribute {name!r}")
