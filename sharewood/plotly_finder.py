"""A static file finder for the Plotly package's plotly.js, without the sample data beside it."""

from collections.abc import Iterator
from importlib.metadata import distribution
from typing import Any, Final

from django.contrib.staticfiles.finders import BaseFinder
from django.core.files.storage import FileSystemStorage

SCRIPT: Final = "plotly.min.js"


class PlotlyFinder(BaseFinder):
    storage = FileSystemStorage(str(distribution("plotly").locate_file("plotly/package_data")))

    def check(self, **options: Any) -> list[Any]:
        return []

    def find(self, path: str, find_all: bool = False, **options: Any) -> Any:
        if path != SCRIPT:
            return []
        return [self.storage.path(path)] if find_all else self.storage.path(path)

    def list(self, ignore_patterns: Any) -> Iterator[tuple[str, FileSystemStorage]]:
        yield SCRIPT, self.storage
