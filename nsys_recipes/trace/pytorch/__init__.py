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
    """The JSON of `export_chrome_trace`, plain or compressed."""

    version = 6
    endings = (".json.gz", ".json.zst", ".json")
    family = "pytorch"
    descriptions = ("PyTorch trace (.json, .json.gz, .json.zst)",)

    def holds_trace(self, path: Path) -> bool:
        """By the names that PyTorch and the frameworks give, or else by its content."""
        is_named_so = ".trace.json" in path.name or "-trace.json" in path.name
        return is_named_so or looks_like_trace(path)

    def is_merged(self, path: Path) -> bool:
        """Only a file with SGLang's word for that in its name is looked into."""
        return "merged" in path.name.lower() and has_rank_labels(path)

    def memory_need(self, path: Path) -> int:
        """Only the events' arrays are held, never the whole text."""
        if path.suffix.lower() in COMPRESSED_ENDINGS:
            return _MEMORY_PER_COMPRESSED_BYTE * path.stat().st_size
        return super().memory_need(path)

    def read(self, path: Path, scratch: Path) -> Iterator[Trace]:
        """A value of the wrong type can surface anywhere, so that is caught here."""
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
