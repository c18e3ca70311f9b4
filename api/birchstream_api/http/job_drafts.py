"""Where a job writes until it is done. The folders are named after the job, so a restart can find them."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from birchstream.live.disk import sync_path
from birchstream.live.errors import ConflictError
from birchstream_api.replies import Job


class Drafts:
    """Each of the local `targets` is written in a hidden folder beside it, and then moved into place."""

    def __init__(self, job: Job, targets: Mapping[str, str], force: bool) -> None:
        # A key fixes the id, so the id alone could be that of another server's job.
        self.name = f".birchstream-{job.id}-{job.created}.tmp"
        self.temp_dir = Path(tempfile.gettempdir(), self.name)
        self._targets = {option: Path(target) for option, target in targets.items()}
        self._force = force
        self._folders = {target.parent / self.name for target in self._targets.values()} | {self.temp_dir}

    def create(self) -> dict[str, str]:
        """Gives the options that make the pipeline write here."""
        self.discard()
        for folder in self._folders:
            folder.mkdir()
        paths = {option: str(self._draft(target)) for option, target in self._targets.items()}
        return paths | {"temp_dir": str(self.temp_dir)}

    def sync(self) -> None:
        for target in self._targets.values():
            draft = self._draft(target)
            for path in (draft, draft.parent, target.parent):
                sync_path(path)

    def publish(self) -> None:
        """Move the drafts into place. After a crash, calling it again moves the rest."""
        waiting = [target for target in self._targets.values() if self._draft(target).exists()]
        for target in self._targets.values():
            if target in waiting and os.path.lexists(target) and not self._force:
                raise ConflictError(f"{target} appeared while the job ran, so it was not replaced.")
            if target not in waiting and not target.exists():
                raise ConflictError(f"{target} was removed before the job had ended.")
        for target in waiting:
            if target.exists():
                shutil.copymode(target, self._draft(target))
            self._draft(target).replace(target)
            sync_path(target.parent)

    def discard(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    def _draft(self, target: Path) -> Path:
        return target.parent / self.name / target.name
