"""The installed models: numbered files, of which the highest that is sound serves.

Installing is one rename, so there is no moment without a whole model.
"""

from pathlib import Path
from typing import Final

from dayshape.storage.files import write_atomically

KEPT_MODELS: Final = 5
MAX_MODEL_BYTES: Final = 2_000_000


class ModelStore:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "models"

    def installed(self) -> list[Path]:
        """Return the kept models, newest first."""
        return sorted(self.folder.glob("[0-9]" * 6 + ".json"), reverse=True)

    def install(self, content: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        kept = self.installed()
        number = int(kept[0].stem) + 1 if kept else 1
        write_atomically(self.folder / f"{number:06}.json", content)
        for old in kept[KEPT_MODELS - 1 :]:
            old.unlink(missing_ok=True)

    def revision(self) -> int:
        """Return a number that changes whenever a model is installed or withdrawn."""
        try:
            return self.folder.stat().st_mtime_ns
        except OSError:
            return 0
