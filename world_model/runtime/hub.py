"""Finding the folder of a model that the user named: here, or on the Hugging Face Hub."""

from pathlib import Path

BUNDLED = Path(__file__).parents[1] / "bundled"


def locate(source: str | Path | None) -> Path:
    """The local folder that `source` names, downloading it if it is a Hub id."""
    if source is None or source == "bundled":
        return BUNDLED
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder / "world" if (folder / "world" / "world.json").is_file() else folder
    # A mistyped path such as worlds/mien should not be sent to the Hub.
    if not isinstance(source, str) or len(folder.parts) != 2 or folder.is_absolute() or folder.parent.exists():
        raise FileNotFoundError(f"There is no world folder at {source}")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(source))
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise FileNotFoundError(f"{source} is not a folder here, and the Hub did not serve it: {cause}") from error
