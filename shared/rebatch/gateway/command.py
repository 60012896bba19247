"""Runs the user's command as if nothing stood between it and the shell: same terminal, files, signals and exit."""

import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

from rebatch.gateway.descendants import MARK, Descendants
from rebatch.gateway.notices import Notices

_FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_AWAITED = {*_FORWARDED, signal.SIGALRM}  # the last is how the command's end is announced
_TYPED = (signal.SIGINT, signal.SIGQUIT)
_INTERRUPTS = (*_TYPED, signal.SIGTERM)
_SENT_BY_THE_KERNEL = 0x80
_POLL_S = 0.1
_QUIET_S = 1  # a command's helpers often outlive it by a moment


@contextmanager
def signals_held() -> Iterator[None]:
    """Enter it before any thread starts: threads inherit the mask, so that only `run` receives the signals."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run(program: str, command: Sequence[str], env: Mapping[str, str], notices: Notices) -> int:
    """The command's exit code, or minus the signal that ended it, once its descendants have gone too.

    Call it within `signals_held`. Raises OSError.
    """
    if early := signal.sigpending() & _FORWARDED:
        return -signal.sigwait(early)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, the exit code would be lost
    descendants = Descendants()
    env = {**env, MARK: descendants.mark}
    # Python ignores these two, and a child would inherit that.
    pid = os.posix_spawn(program, [*command], env, setsigmask=(), setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    code, forwarded = _wait_for_command(pid)
    if -code in forwarded:  # a wrapper that died of it passed it on to nobody
        descendants.signal(-code)
    return _wait_for_descendants(descendants, command[0], notices) or code


def _wait_for_command(pid: int) -> tuple[int, set[int]]:
    """How it ended, and the signals that it was passed."""
    waiting, codes, forwarded = threading.get_ident(), [], set[int]()

    def reap() -> None:
        codes.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        signal.pthread_kill(waiting, signal.SIGALRM)

    threading.Thread(target=reap, name="command", daemon=True).start()
    while True:
        number, typed = _next_signal()
        if number == signal.SIGALRM and codes:
            return codes[0], forwarded
        # The terminal sends Ctrl-C to the command too, and engines take a second one as "do not clean up".
        if not (typed or codes):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
            forwarded.add(number)


def _wait_for_descendants(descendants: Descendants, name: str, notices: Notices) -> int:
    """Minus the signal that interrupted them, if one did, and otherwise 0."""
    interrupt, told, tell_at = 0, False, time.monotonic() + _QUIET_S
    while descendants.remain():
        if not told and (told := time.monotonic() >= tell_at):
            notices.say(
                f"{name} has ended, and exec is waiting for what it left running: {descendants}. "
                "Signals are passed on, and a second Ctrl-C or SIGTERM ends the wait"
            )
        if not signal.sigpending() & _FORWARDED:  # macOS cannot wait for a signal with a time limit
            time.sleep(_POLL_S)
            continue
        number, typed = _next_signal()
        if number in _INTERRUPTS:
            if interrupt:
                notices.warn(f"{descendants} can no longer reach Batch, or any other host by exec's proxy")
                break
            interrupt = number
        if number in _FORWARDED:
            descendants.signal(number, typed=typed)
    return -interrupt


def _next_signal() -> tuple[int, bool]:
    """A signal, and whether it was typed at the terminal."""
    if sys.platform == "linux":
        info = signal.sigwaitinfo(_AWAITED)
        return info.si_signo, info.si_signo in _TYPED and info.si_code == _SENT_BY_THE_KERNEL
    number = signal.sigwait(_AWAITED)  # macOS does not say who sent it
    return number, number in _TYPED and os.isatty(2)


def exit_as(code: int) -> NoReturn:
    """Ends this process as the command ended: with its exit code, or by its signal."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our memory holds tokens, and is not what crashed
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        signal.raise_signal(-code)
    sys.exit(code if code >= 0 else 128 - code)
