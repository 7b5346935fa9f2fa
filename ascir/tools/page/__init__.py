"""One self-contained HTML page about a compilation."""

from ascir.tools.page.recorder import Recorder

__all__ = ["Recorder"]
