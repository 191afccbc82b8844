"""The reader of the PyTorch profiler's traces."""

from collections.abc import Iterator
from pathlib import Path

from ...common.errors import Unreadable
from ..model import Trace
from ..registry import Reader, register
from .text import COMPRESSED_ENDINGS, has_rank_labels, is_our_own, looks_like_trace
from .traces import read_traces

# Compression hides most of a trace's size.
_MEMORY_PER_COMPRESSED_BYTE = 8


@register
class PytorchTrace(Reader):
    """The reader of the JSON that `export_chrome_trace` writes, plain or compressed."""

    version = 6
    endings = (".json.gz", ".json.zst", ".json")
    family = "pytorch"
    descriptions = ("PyTorch trace (.json, .json.gz, .json.zst)",)

    def holds_trace(self, path: Path) -> bool:
        """Recognise a trace by the names that PyTorch and frameworks give, or by its content."""
        is_named_so = ".trace.json" in path.name or "-trace.json" in path.name
        return is_named_so or looks_like_trace(path)

    def is_merged(self, path: Path) -> bool:
        """Say whether SGLang merged the file. Only one with "merged" in its name is looked into."""
        return "merged" in path.name.lower() and has_rank_labels(path)

    def memory_need(self, path: Path) -> int:
        """Estimate a worker's memory. It holds only the events' arrays, never the whole text."""
        if path.suffix.lower() in COMPRESSED_ENDINGS:
            return _MEMORY_PER_COMPRESSED_BYTE * path.stat().st_size
        return super().memory_need(path)

    def read(self, path: Path, scratch: Path) -> Iterator[Trace]:
        """Yield the file's traces.

        A value of the wrong type, wherever it shows, is `Unreadable`.
        """
        if is_our_own(path):
            raise Unreadable(
                "--perfetto wrote it, to be looked at. Give the reports that it was made of."
            )
        try:
            yield from read_traces(path, self.threads)
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            is_about_a_time = isinstance(error, ArithmeticError) or "decimal" in str(error)
            cause = "a time is not a number" if is_about_a_time else error
            raise Unreadable(
                f"its events are not as the PyTorch profiler writes them ({cause}). "
                "Export the trace again."
            ) from None
