import json
from html import escape
from typing import Any


class Report(dict[str, Any]):
    """What a command gives with `--json`. It prints as the command does."""

    def __init__(self, document: str = "{}", text: str = "", **more: Any) -> None:
        super().__init__(json.loads(document), **more)
        self._text = text.rstrip()

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __bool__(self) -> bool:
        """False for a run or check that failed."""
        return bool(self.get("succeeded", True))

    def __repr__(self) -> str:
        return self._text or super().__repr__()

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
