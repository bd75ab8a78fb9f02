import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import scope_env

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at /dev/shm and process groups")

SCRIPT = """
import signal, sys, gymnasium, scope_env
signal.signal(signal.SIGINT, lambda *_: None)
env = gymnasium.{make}
env.reset()
print(flush=True)
for line in sys.stdin:
    env.step(env.action_space.sample())
    if line == "close\\n":
        env.close()
    print(flush=True)
"""


def engines_of(pid):
    return [child for child in psutil.Process(pid).children(recursive=True) if child.name() == "vizdoom"]


def shared_memory_of(engine):
    arguments = engine.cmdline()
    return list(Path("/dev/shm").glob(f"*{arguments[arguments.index('+viz_instance_id') + 1]}"))


def leftovers(processes, files, folder):
    """What is still there after waiting a while for it to go."""
    for _ in range(200):
        left = [file for file in files if file.exists()] + list(folder.iterdir())
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                left += [process] * (process.status() != psutil.STATUS_ZOMBIE)
        if not left:
            break
        time.sleep(0.05)
    return left


@pytest.mark.parametrize("make", ["make('ScopeFPSReal-v0')", "make_vec('ScopeFPSReal-v0', 2, workers=1)"])
@pytest.mark.parametrize("ending", ["close", "exit", "kill", "kill group"])
def test_survives_ctrl_c_and_leaves_nothing_behind(tmp_path, make, ending):
    folder = tmp_path / "dossier d'été"
    folder.mkdir()
    variables = os.environ | {"TMPDIR": str(folder), "PYTHONPATH": str(Path(scope_env.__file__).parents[1])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    command = [sys.executable, "-c", SCRIPT.format(make=make)]
    with subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True, **pipes) as user:
        assert user.stdout.readline() == "\n"
        processes = psutil.Process(user.pid).children(recursive=True)
        files = [file for engine in engines_of(user.pid) for file in shared_memory_of(engine)]
        assert files
        os.killpg(user.pid, signal.SIGINT)
        time.sleep(0.1)
        user.stdin.write(f"{ending}\n")
        assert user.stdout.readline() == "\n"
        if ending == "kill":
            user.kill()
        elif ending == "kill group":
            os.killpg(user.pid, signal.SIGKILL)
        elif ending == "exit":
            user.stdin.close()
        assert not leftovers(processes, files, folder)


@pytest.mark.parametrize(("make", "shape"), [(gymnasium.make, (10,)), (gymnasium.make_vec, (1, 10))])
def test_a_dead_engine_is_an_error_not_a_hang(tmp_path, make, shape):
    others = engines_of(os.getpid())
    with closing(make("ScopeFPSReal-v0")) as env:
        env.reset()
        (engine,) = set(engines_of(os.getpid())) - set(others)
        files = shared_memory_of(engine)
        engine.kill()
        with pytest.raises(ChildProcessError, match="engine stopped"):
            env.step(np.zeros(shape))
    assert not leftovers([engine], files, tmp_path)
