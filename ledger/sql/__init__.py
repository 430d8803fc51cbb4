"""Named statements. `statements("claim")["pick"]` is the part of claim.sql under `-- name: pick`."""

import re
from importlib.resources import files


def statements(file_stem: str) -> dict[str, str]:
    parts = re.split(r"^-- name: (\w+)\n", (files(__name__) / f"{file_stem}.sql").read_text(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))
