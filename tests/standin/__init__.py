"""A stand-in for CANN and torch_npu, to test the way to a card as far as the driver. It is not a device.

Tests get it from the fixture `standin`. CONTRIBUTING.md says what it can and cannot show.
"""

import itertools
import json
import os
import shutil
import socketserver
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ascend_sim import vendor
from standin.driver import BASE, DRIVER_ERROR, MEMORY_BYTES, Driver
from standin.kernels import Misuse

HERE = Path(__file__).parent


class Call(NamedTuple):
    """A call of the runtime. `numbers` are those that runtime.c sends, and `payload` what it points to."""

    name: str
    numbers: tuple[int, ...]
    payload: bytes
    code: int


class StandIn:
    """A toolkit in the folder `home`, and the thread that answers its runtime's calls from any process.

    A caller in this process must release the GIL, as `ctypes.CDLL` does.
    """

    def __init__(self):
        # Not under pytest's folder, since a socket's path must be short.
        self.home = Path(tempfile.mkdtemp(prefix="standin-")).resolve()
        self._drivers, self._lock, self._numbers = {}, threading.Lock(), itertools.count()
        self._build()
        self.reset()
        self._server = socketserver.ThreadingUnixStreamServer(str(self.home / "socket"), self._serve)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def reset(self):
        """Forget the settings and the logs, and the processes that have ended."""
        self.chips = ["Ascend910B1"]
        """A name or a `Chip` for each device. With none, the machine has no card."""
        self.soc_version = None
        """What `rtGetSocVersion` gives, if not the chip's own name."""
        self.plant = None
        """A function that gets each `Launch` after it has run, and may change its `written` or `time_us`."""
        self.calls, self.launches = [], []
        self.complaints = []
        """Why each call that the test did not ask to fail was refused."""
        self._failures = {}
        self._drivers = {driver: True for driver, is_running in self._drivers.items() if is_running}
        self.set_hivmc()
        (self.home / "hivmc.log").write_text("")

    def fail(self, name, code=DRIVER_ERROR, after=0, times=1):
        """Let `after` calls of the function `name` pass, and then fail `times` of them."""
        assert hasattr(Driver, name), name
        self._failures[name] = [None] * after + [code] * times

    def set_hivmc(self, failure=None, version="0.2.0"):
        """`failure`: "error", "crash", "truncated" (an error after half the file) or "silent" (no file)."""
        (self.home / "hivmc.json").write_text(json.dumps({"failure": failure, "version": version}))

    @property
    def hivmc_runs(self):
        """The arguments of each run, apart from those that ask for the version."""
        return [json.loads(line) for line in (self.home / "hivmc.log").read_text().splitlines()]

    def live(self):
        """How many allocations, host_allocations, binaries, streams and events have not been released."""
        with self._lock:
            return sum((driver.live() for driver in self._drivers), Counter())

    def environment(self, base=os.environ, torch_npu=True):
        """`base`, as it would be after CANN's set_env.sh. The stand-in needs none of this project in it."""
        folders = {
            "PATH": [self.home / "bin"],
            "LD_LIBRARY_PATH": [self.home / "lib64"],
            "PYTHONPATH": [self.home / "python", *[HERE / "python"] * torch_npu],
        }
        paths = {name: [*map(str, own), *filter(None, [base.get(name)])] for name, own in folders.items()}
        homes = dict.fromkeys(("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"), str(self.home))
        return {**base, **homes, **{name: os.pathsep.join(parts) for name, parts in paths.items()}}

    def close(self):
        self._server.shutdown()
        self._server.socket.close()
        shutil.rmtree(self.home)

    def _build(self):
        for folder in ("bin", "lib64", "python/ascendnpuir"):
            (self.home / folder).mkdir(parents=True)
        shutil.copytree(HERE / "include", self.home / "pkg_inc")
        shutil.copytree(HERE / "include", self.home / "include")
        compile = ["cc", "-shared", "-fPIC", "-Wall", "-Werror", f"-I{HERE / 'include'}"]
        defines = [f'-DSOCKET="{self.home / "socket"}"', f"-DBASE={BASE}ULL"]
        for name, options in (("runtime", defines), ("ascendcl", ["-L.", "-lruntime", "-Wl,-rpath,$ORIGIN"])):
            output = ["-o", f"lib{name}.so", f"-Wl,-soname,lib{name}.so"]
            subprocess.run(
                [*compile, HERE / f"{name}.c", *output, *options], cwd=self.home / "lib64", check=True
            )
        real = vendor.package_folder()
        script = f"#!{sys.executable} -IS\n{(HERE / 'programs.py').read_text()}"
        script += f"main({str(self.home)!r}, {str(real / 'bin')!r})\n"
        for name in ("hivmc", "hivmc-a5", *os.listdir(real / "bin")):
            (self.home / "bin" / name).write_text(script)
            (self.home / "bin" / name).chmod(0o755)
        # Whoever looks for Huawei's wheel finds the wrappers too.
        shadow = self.home / "python/ascendnpuir"
        (shadow / "__init__.py").touch()
        (shadow / "bin").symlink_to(self.home / "bin")
        (shadow / "lib").symlink_to(real / "lib")

    def _serve(self, connection, *_):
        driver = Driver(self, self.home / f"memory-{next(self._numbers)}")
        with self._lock:
            self._drivers[driver] = True
        connection.sendall(f"0 {MEMORY_BYTES} {driver.path}\n".encode())
        with connection.makefile("rb") as requests:
            for line in requests:
                name, thread, size, *numbers = line.decode().split()
                driver.thread, driver.payload = int(thread), requests.read(int(size))
                with self._lock:
                    code, result = self._answer(driver, name, tuple(map(int, numbers)))
                number, text = (0, result) if isinstance(result, str) else (result or 0, "")
                connection.sendall(f"{code} {number} {text}\n".encode())
        driver.path.unlink(missing_ok=True)
        self._drivers[driver] = False

    def _answer(self, driver, name, numbers):
        planned = self._failures.get(name)
        code, result = (planned.pop(0) if planned else None) or 0, None
        try:
            if not code:
                result = getattr(driver, name)(*numbers)
        except Misuse as error:
            code = error.code
            self.complaints.append(f"{name}: {error}")
        except Exception:  # the caller must get an answer, or the test would hang
            code = DRIVER_ERROR
            self.complaints.append(f"{name}: {traceback.format_exc()}")
        self.calls.append(Call(name, numbers, driver.payload, code))
        return code, result
