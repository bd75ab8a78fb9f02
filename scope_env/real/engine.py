"""Starts and stops a ViZDoom engine with our game changes, leaving neither files nor processes behind."""

import os
import shutil
import subprocess
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path

from world_model.runtime.errors import InputError, MissingExtraError

try:
    import vizdoom
except ImportError as error:
    raise MissingExtraError("The real game needs ViZDoom: pip install vizdoom") from error

from scope_env.real.scenes import LEVELS

HERE = Path(__file__).parent
FREEDOOM = Path(vizdoom.root_path) / "freedoom2.wad"
ENGINE_ERRORS = (
    vizdoom.ViZDoomErrorException,
    vizdoom.ViZDoomIsNotRunningException,
    vizdoom.ViZDoomUnexpectedExitException,
)
# Width by height. The smallest that covers the frame is drawn, and then shrunk to it.
RESOLUTIONS = ((160, 120), (320, 240), (640, 480), (1024, 768), (1600, 1200))


def naming_crashes[**Arguments, Result](call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Turns ViZDoom's own exceptions into one that callers can catch without importing it."""

    @wraps(call)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return call(*args, **kwargs)
        except ENGINE_ERRORS as error:
            raise ChildProcessError(f"The game's engine stopped: {error}") from error

    return guarded


class Engine:
    """The process of a configured `game`, in a folder of its own. Call the game's `init` next."""

    def __init__(self, game: vizdoom.DoomGame, changes: Sequence[Path] = ()) -> None:
        self.game = game
        game.set_doom_game_path(str(FREEDOOM))
        folder = Path(tempfile.mkdtemp(prefix="scope-game-"))
        watchdog = _supervise(game, folder) if os.name == "posix" else None
        self.close = weakref.finalize(self, _stop, game, folder, watchdog, os.getpid())
        game.set_doom_config_path(str(folder / "settings.ini"))
        if changes:
            with zipfile.ZipFile(folder / "scope.pk3", "w") as archive:
                for file in changes:
                    archive.write(file, file.name)
            # Match arguments are split at spaces, which the launcher's working directory lets us avoid.
            game.add_game_args(f"-file {folder / 'scope.pk3' if watchdog is None else 'scope.pk3'}")


def our_engine(scene: str, frame_size: tuple[int, int]) -> Engine:
    return Engine(_configured_game(scene, frame_size), (HERE / "DECORATE", HERE / "KEYCONF"))


def resolution_for(frame_size: tuple[int, int]) -> vizdoom.ScreenResolution:
    height, width = frame_size
    covering = [(w, h) for w, h in RESOLUTIONS if w >= width > 0 and h >= height > 0]
    if not covering:
        raise InputError(f"frame_size must lie between (1, 1) and {RESOLUTIONS[-1][::-1]}, got {frame_size}")
    return getattr(vizdoom.ScreenResolution, "RES_{}X{}".format(*covering[0]))


def _configured_game(scene: str, frame_size: tuple[int, int]) -> vizdoom.DoomGame:
    game = vizdoom.DoomGame()
    if scene in LEVELS:
        game.set_doom_map(scene)
    else:
        game.set_doom_scenario_path(str(Path(vizdoom.scenarios_path) / f"{scene}.wad"))
    game.set_doom_skill(3)
    game.set_screen_resolution(resolution_for(frame_size))
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_window_visible(False)
    game.set_render_hud(False)
    game.set_render_crosshair(False)
    game.set_render_messages(False)
    game.set_render_screen_flashes(False)
    game.set_render_weapon(True)
    game.set_episode_start_time(1)
    game.add_game_args("+freelook 1 +sv_allowjump 1 +sv_cheats 1 +con_midtime 0")  # the last hides "key needed"
    return game


def _supervise(game: vizdoom.DoomGame, folder: Path) -> subprocess.Popen[bytes]:
    """Routes the engine's start through launch.sh, and returns the watchdog that cleans up if we are killed."""
    command, quiet = ["/bin/sh", str(HERE / "watchdog.sh"), str(folder)], subprocess.DEVNULL
    # In a process group of its own, it outlives a kill of ours.
    watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)
    launcher = folder / "launch.sh"
    shutil.copyfile(HERE / "launch.sh", launcher)
    launcher.chmod(0o700)
    (folder / "engine").symlink_to(vizdoom.exe_path)
    game.set_vizdoom_path(str(launcher))
    return watchdog


def _stop(game: vizdoom.DoomGame, folder: Path, watchdog: subprocess.Popen[bytes] | None, owner: int) -> None:
    if os.getpid() != owner:  # a forked child must not stop its parent's engine
        return
    game.close()
    shutil.rmtree(folder, ignore_errors=True)
    if watchdog is not None:
        watchdog.communicate(b"\n")
