"""The paths that `towline.files` has found in a workflow's body, which tasks get as copies."""

import json
import os
from pathlib import Path
from typing import Any

from towline.data import encoded
from towline.graph import stored_at
from towline.manifest.submission import Submission


class SentFiles(dict[Path, Path]):
    """Maps each path to the working directory in which it was found."""

    def includes(self, value: Any) -> bool:
        return isinstance(value, Path) and value in self

    def encode(self, path: Path, submission: Submission) -> str:
        """Upload a file, and give its encoded value."""
        source = self[path] / path
        body = json.loads(str(stored_at(submission.upload(source))))[encoded.STORED]
        if path.is_absolute() or ".." in path.parts or not path.parts:  # no task's directory holds that path
            path = Path(body["digest"][:12], os.path.basename(os.path.abspath(source)))
        return encoded.dumps(
            {encoded.STORED: body | {"format": encoded.INPUT, "kind": body["format"], "path": str(path)}}
        )
