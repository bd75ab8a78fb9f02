"""Finding the folder of a model that the user named: here, or on the Hugging Face Hub."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

BUNDLED = Path(__file__).parents[1] / "bundled"
CLONE_FILE = "clone.safetensors"  # in a world's folder: a policy that imitates its footage, for agents to begin from
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def locate(source: str | Path | None, only: Sequence[str] | None = None, fetch: bool = True) -> Path:
    """The local folder that `source` names. A Hub id is downloaded: all of it, or the patterns in `only`.

    Without `fetch`, it has to be in the Hub's cache already. That is for names that come from a file.
    """
    if source is None or source == "bundled":
        return BUNDLED
    folder = Path(source).expanduser()
    if not folder.is_dir():
        # An id's owner may be a folder here too, as google is in the release. Under our usual ones it is a typo.
        is_mistyped = folder.parent.name in ("worlds", "runs", "recordings", "outputs") and folder.parent.exists()
        if not isinstance(source, str) or not HUB_ID.fullmatch(source) or is_mistyped:
            raise FileNotFoundError(f"There is no world folder at {source}")
        folder = download(source, only, local_files_only=not fetch)
    return folder / "world" if (folder / "world" / "world.json").is_file() else folder


def download(repository: str, only: Sequence[str] | None, **options: Any) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=None if only is None else list(only), **options))
    except Exception as error:  # The Hub's client lets its HTTP library's own errors through.
        if options.get("local_files_only"):
            advice = f"a file cannot ask for a download. If you trust it, run: hf download {repository}"
        else:
            advice = (
                f"the Hub did not serve it: {(str(error) or repr(error)).splitlines()[0]}. "
                "A download resumes when run again"
            )
        raise FileNotFoundError(f"{repository} is not a folder here, and {advice}") from error
