"""The part of a task's log that a diagnosis looks at. A deployment and `explain --log` both cut a log with `tail_of`.

Cloud Logging evaluates STACK_FRAME and KEYWORDS too. They hold no backslash or double quote, so that they mean the same
inside a filter's quoted string as they do here.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

TAIL_LINES = 100
"""Stack frames do not count, since Go, for one, prints thousands of them after the line that gives the cause."""

STACK_FRAME = (
    "^([[:space:]]*"
    "|[[:space:]]+((at|from) .*([(]|:[0-9])|File .*, line [0-9]).*"  # Java, Node, .NET, Ruby, Python
    "|goroutine [0-9]+[ :].*|created by .*|[[:space:]]+[^[:space:]]+[.](go|s):[0-9]+( .*)?"  # Go
    "|[^[:space:]:]+[(]((0x|[{]|[.][.][.]).*)?[)]"  # a call, with addresses for arguments
    ")$"
)

_KEYWORDS = (
    "error|exception|fatal|panic|fail|abort|assert|invalid|denied|cannot|can't|could ?n[o']t|unable|no such",
    "not (found|enough|have|loaded)|n't have|(not|n't|too) .*fit in|unbound|illegal|dumped|segmentation",
    " line [0-9]+[.]$|^E(:[0-9]*)? |^Err|errno|[.]excs?[.]|terminate called|what[(]",
    "traceback|caused by|critical|severe|erro|err!|[[]e::",
    "(?-i:[A-Z][a-z]+[A-Z][A-Za-z]*(: |[)]$)|^[EF][0-9]{4} |: [EF] )",
    "n[o']t (exist|valid|supported|permitted)|unexpected|unrecogni|unsupported|undefined|malformed|corrupt|truncated",
    "must |(exit|return)[a-z]*[ _]?(with )?(code|status)|died|signal|cancel|interrupted|abnormal",
    # Memory and disk
    "out.?of|insufficient|too (little|small|low|large)|too ?many|low on|lack of|exhaust|exc?eed|enomem|enospc",
    "memory limit|limit (was )?reached|overhead limit|bad_alloc|alloc.*(null|nil|problem| -[0-9])|refuses",
    "(disk|system|device|volume|partition|shm|memory)( .*)? full|(disk|storage|sqlite_)full|no (more|(free )?space)",
    "(need|requir).*[0-9] ?[KMGT]|[0-9] ?[MGT]i?B? (need|requir)|space.*(necessary|less than|below)",
    "low (on )?disk|disk usage|size on disk|temp_directory",
    "should be less|shm-size|not (to )?[a-z]+ shared memory|oom when",
    "-xmx|maxheapsize|old.space",
    # Killed processes, and GPUs
    "kill|sig(nal)?( number)?[ :=(]*9|(exit|return|status).*(137|-9)|brokenprocess",
    "did not deliver|worker.*(died|termin|alive)",
    "correctable|gpu.*(lost|reset)|off the bus|xid|driver.*(old|mismatch|loaded)|(device|nvidia|display) driver",
    "cuda-capable|no cuda|nvidia-container",
    # Other systems
    "(http|status|code|url|respon|request|serv).*[^a-z0-9](408|429|50[0234]|529)",
    "(408|429|50[0234]|529)[^a-z]+(get|put|post|internal|backend)",
    "http 000|gateway|unavailable|time(d)? ?-?out",
    "connection.*(reset|broken|closed)|(closed|terminated) (the )?(conn|hands)",
    "econnreset|eai_again|h[au]ng up|curl|misbehaving|incompleteread|disconnected|eof occ",
    "lost connection|try again|is (busy|overloaded)|database system|slowdown|throttling|rate.?limit",
    "docker: |from daemon|containerd|ctr: |ctl: |podman: |pull.* image|image pull|manifest unknown",
    "gcsfuse|/dev/fuse|mountwith|daemonize|fusermount|mount(.[a-z4]+)?: |dpkg|apt(-get)?: ",
    "not connected|stale .*handle|not responding|read-only|outdated|missing",
)
KEYWORDS = "|".join(_KEYWORDS)
"""Every line that can bear on a diagnosis matches this, in any case, and ordinary output seldom does."""

_TAIL_CHARS = 4 * 1024 * 1024
_TAIL_FRAMES = 100_000  # empty lines count as frames, and millions of them fit in _TAIL_CHARS
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]")


class Hit(NamedTuple):
    """A line of a log, with the words in it that matched."""

    line: str
    words: str

    @property
    def before(self) -> str:
        return self.line[: max(self.line.find(self.words), 0)]


def tail_of(log: str) -> list[str]:
    """The last TAIL_LINES lines with the stack frames among them, without colours."""
    lines: list[str] = []
    counted = 0
    for line in reversed(log[-_TAIL_CHARS:].rstrip().split("\n")[-_TAIL_FRAMES:]):
        # A progress bar redraws one line of the log, and an error may be printed over it.
        lines += reversed(without_colours(line).encode(errors="replace").decode().strip("\r").split("\r")[-3:])
        counted += not is_stack_frame(line)
        if counted == TAIL_LINES:
            break
    return lines[::-1]


def without_colours(line: str) -> str:
    return _COLOUR.sub("", line)


def counted_lines(text: str) -> int:
    """How many of the text's lines count towards TAIL_LINES."""
    return sum(not is_stack_frame(line) for line in text.split("\n"))


def is_stack_frame(line: str) -> bool:
    return bool(compiled(STACK_FRAME, capture=False).search(line.encode(errors="replace")))


def search(pattern: str, line: str) -> str:
    """The words in the line that one of rebatch's own patterns matches, in any case; empty if there are none."""
    match = compiled(f"(?i){pattern}", capture=False).search(line.encode(errors="replace"))
    return match[0].decode(errors="replace") if match else ""


@lru_cache(maxsize=1024)
def compiled(pattern: str, *, capture: bool = True) -> Any:
    """RE2 takes time in proportion to the text, whatever a log or a policy's pattern holds."""
    import re2  # here, since most decisions read no log

    options = re2.Options()
    options.never_capture = not capture  # which lets RE2 answer from its DFA alone
    return re2.compile(pattern, options)
