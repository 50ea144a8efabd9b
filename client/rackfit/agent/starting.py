"""Starting a member's command: in its cgroup, as its user, in its directory."""

import json
import os
import pwd
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Final, NoReturn

from rackfit.agent import containers
from rackfit.agent.cgroups import Cgroup
from rackfit.agent.order import Order

# As a shell's exit codes.
CANNOT_RUN: Final = 126
NOT_FOUND: Final = 127
USERS_FOLDERS: Final = ("work", "script")
_ENGINE_TIMEOUT_S: Final = 15
_SHOWN_CHARS: Final = 200


class CannotStartError(Exception):
    def __init__(self, cause: str, code: int = CANNOT_RUN) -> None:
        self.cause, self.code = cause, code


def start(order: Order, folder: Path, output: int) -> int:
    """Gives the id of the process, which leads a group of its own."""
    told, telling = os.pipe()  # Starting the command closes it.
    if not (pid := os.fork()):
        try:
            _become(order, folder, output)
        except CannotStartError as error:
            os.write(telling, json.dumps([error.cause, error.code]).encode())
        except Exception as error:
            os.write(telling, json.dumps([f"it could not be started: {error}"]).encode())
        finally:
            os._exit(CANNOT_RUN)
    os.close(telling)
    with os.fdopen(told) as pipe:
        if trouble := pipe.read():
            os.waitpid(pid, 0)
            raise CannotStartError(*json.loads(trouble))
    return pid


def _become(order: Order, folder: Path, output: int) -> NoReturn:
    os.setpgid(0, 0)
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    for stream in 1, 2:
        os.dup2(output, stream)
    if order.cgroup:
        (cgroup := Cgroup(Path(order.cgroup))).create(order.milli_cpu, order.memory)
        cgroup.join()
    inherited = dict(os.environ)
    if order.user is not None:
        inherited |= _switch_to(_account_of(order.user), folder, output)
    work = _enter_directory(order, folder)
    command, env = order.command, inherited | {"PWD": str(work)} | order.env
    if order.image:
        if not order.engine:
            raise CannotStartError("the host has no podman, apptainer or docker for its image")
        own = (folder / name for name in USERS_FOLDERS if (folder / name).exists())
        command, env = containers.in_container(order, inherited, [work, *own])
    try:
        os.execvpe(command[0], command, env)
    except FileNotFoundError:
        if "/" in command[0] and Path(command[0]).is_file():
            cause = f"the interpreter that {_shown(command[0])} names is missing"
            raise CannotStartError(cause, NOT_FOUND) from None
        raise CannotStartError(f"no such program {_shown(command[0])}", NOT_FOUND) from None
    except OSError as error:
        raise CannotStartError(f"{_shown(command[0])} cannot be run: {error.strerror}") from None


def _account_of(user: str) -> pwd.struct_passwd:
    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise CannotStartError(f"the host has no user {_shown(user)}") from None
    if not (account.pw_uid and account.pw_gid):
        raise CannotStartError(f"no task runs as {_shown(user)}, who is root or in root's group")
    return account


def _switch_to(account: pwd.struct_passwd, folder: Path, output: int) -> dict[str, str]:
    ids = account.pw_uid, account.pw_gid
    os.fchown(output, *ids)  # Or it could not open /dev/stdout.
    for name in USERS_FOLDERS:
        if (folder / name).exists():
            for path in (*(folder / name).iterdir(), folder / name):
                os.chown(path, *ids)
    os.initgroups(account.pw_name, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    return _login_variables(account)


def _login_variables(account: pwd.struct_passwd) -> dict[str, str]:
    name = account.pw_name
    return {"HOME": account.pw_dir, "USER": name, "LOGNAME": name, "SHELL": account.pw_shell}


def _enter_directory(order: Order, folder: Path) -> Path:
    if not order.work_dir and order.submit_dir:
        try:
            os.chdir(order.submit_dir)
            return Path(order.submit_dir)
        except OSError as error:
            note = f"{_shown(order.submit_dir)} cannot be entered here ({error.strerror})"
            os.write(2, f"rackfit: {note}, so the task starts in an empty folder.\n".encode())
    work = Path(order.work_dir or folder / "work")
    try:
        os.chdir(work)
    except OSError as error:
        cause = f"the directory {_shown(str(work))} cannot be entered: {error.strerror}"
        if not order.work_dir and isinstance(error, PermissionError):
            cause += ". The agent's --dir must lie in folders that every user can pass through"
        raise CannotStartError(cause) from None
    return work


def tell_engine(order: Order, number: signal.Signals) -> None:
    """As the user who started the container, since each has containers of their own."""
    if command := containers.command_for(order, number):
        with suppress(OSError, subprocess.SubprocessError, CannotStartError):
            account = None if order.user is None else _account_of(order.user)
            subprocess.run(
                command,
                capture_output=True,
                timeout=_ENGINE_TIMEOUT_S,
                cwd="/",
                env=os.environ | (_login_variables(account) if account else {}),
                user=account.pw_uid if account else None,
                group=account.pw_gid if account else None,
                extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if account else None,
            )


def _shown(text: str) -> str:
    return repr(text[:_SHOWN_CHARS])
