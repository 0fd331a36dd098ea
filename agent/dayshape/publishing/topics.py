"""A home's topics, and the messages that carry its results."""

import msgspec

from dayshape.records.jobs import AnalysisResult
from dayshape.records.messages import Message


class Topics:
    def __init__(self, home_name: str) -> None:
        self.root = f"dayshape/{home_name}"
        # Outside the root, so that whoever subscribes to all of that gets only text.
        self.chart = f"dayshape-chart/{home_name}"
        self.online = Message(self["status"], b"online")
        self.offline = Message(self["status"], b"offline")

    def __getitem__(self, name: str) -> str:
        return f"{self.root}/{name}"

    def message(self, name: str, record: object) -> Message:
        # msgspec writes NaN as null, so the payload is always strict JSON.
        return Message(self[name], msgspec.json.encode(record))

    def results(self, result: AnalysisResult) -> list[Message]:
        """Return days oldest first, so that the latest is the one left retained."""
        messages = [self.message("day", report) for report in result.days]
        if result.outlook:
            today, tomorrow, *_ = result.outlook.days
            messages.append(self.message("forecast/today", today))
            messages.append(self.message("forecast/tomorrow", tomorrow))
        return messages
