"""Tells which jobs are alike: those of one workload, and those that can learn sizes from one another.

A workload is too coarse for sizes, since many programs share an image, and too fine, since it changes with the image's
tag and with every word of a script. So a sizing key leaves out the words that vary from one sample to the next.
"""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

from rebatch.core.digests import digest_of_json
from rebatch.core.engines import engine_of, engine_task_of, retrying_engine
from rebatch.core.job.images import split_image
from rebatch.core.job.view import Job
from rebatch.core.job.wrapped import own_scripts

_MOST_CHARACTERS = 100_000
_WORD = re.compile(r"""[\n;|&]|[^\s;|&()<>="',]+""")
_ENDS_A_COMMAND = frozenset("\n;|&")
_PROGRAM_FILE = re.compile(r"\.(py|sh|bash|r|rmd|pl|rb|js|jl|jar|m|ipynb)$", re.IGNORECASE)
_VARIES = re.compile(r"[0-9/.]")
_NAMES_A_SAMPLE = re.compile(r"(sample|subject|patient|name|[-_]id|input|output|prefix|file|dir|path)s?$", re.I)
_ANY = "*"
_PLAIN_IMAGE = re.compile(r"[a-z0-9][a-z0-9._-]*(:[\w.-]+)?", re.ASCII)


def workload_of(job: Job, profile_name: str) -> str:
    """A name for the runs that share a profile and a program, such as "align/bwa:0.7". It holds no command text.

    A digest is added wherever the readable part leaves something out, so that different programs never share a name.
    An engine runs all its steps through the same scripts and helper images, so its jobs are named after their step.
    """
    images, scripts = job.images, own_scripts(job.json)
    profile = profile_name if len(profile_name) <= 40 else f"{profile_name[:31]}-{_short(profile_name)}"
    if (job.through_exec or retrying_engine(job)) and (task := engine_task_of(job)):
        return f"{profile}/{task.name[:50]}-{_short([task.name, images])}"
    if not images:
        return f"{profile}/script-{_short(scripts)}"
    if len(images) == 1 and not scripts and len(images[0]) <= 59 and _PLAIN_IMAGE.fullmatch(images[0]):
        return f"{profile}/{images[0]}"
    repository, version = split_image(images[0])
    name = re.sub(r"[^\w.:-]", "", repository.rpartition("/")[2] + version.partition("@")[0], flags=re.ASCII)
    return f"{profile}/{name[:50]}-{_short([images, scripts])}"


def sizing_key_of(job: Job, profile_name: str) -> str:
    """A digest that jobs share if they run one program and ask for about the same. Empty if no program shows."""
    if (program := _program(job)) is None:
        return ""
    asked = job.shape.asked or job.shape
    request = [round(math.log2(max(amount, 1))) for amount in (asked.cpu_milli, asked.memory_mib)]
    repositories = [split_image(image)[0] for image in job.images]
    return digest_of_json([profile_name, repositories, program, request, bool(job.shape.gpus)])[:24]


def image_tags_digest_of(job: Job) -> str:
    """A digest of the job's images with their tags, which `sizing_key_of` leaves out."""
    return _short(job.images)


def _short(value: object) -> str:
    return digest_of_json(value)[:8]


def _program(job: Job) -> list[object] | None:
    if engine_of(job).keeps_commands_in_bucket:
        task = engine_task_of(job)
        return [task.name] if task else None
    runnables = ([*_lasting_words(each.program), _variables(each.variables)] for each in job.runnables)
    return [*runnables, _variables(job.variables)]


def _variables(variables: dict[str, str]) -> dict[str, list[str]]:
    """A variable may hold the command, or choose what a program does."""
    own = {name: value for name, value in variables.items() if not name.startswith("REBATCH_")}
    return {name: list(_lasting_words(f"{name} {value}")) for name, value in own.items()}


def _lasting_words(text: str) -> Iterator[str]:
    """The words that say which program runs and in what mode. A run of any others becomes one placeholder."""
    words = _WORD.findall(text[:_MOST_CHARACTERS].replace("\\\n", " "))
    kept = [_lasting(before, word) for before, word in pairwise(["\n", *words])]
    return (word for before, word in pairwise(["", *kept]) if not word == before == _ANY)


def _lasting(before: str, word: str) -> str:
    is_command = before in _ENDS_A_COMMAND or (before in ("-c", "-m") and not word[0].isdigit())
    if is_command or _PROGRAM_FILE.search(word):
        *folders, name = word.split("/")
        return "/".join([*(_ANY if _VARIES.search(folder) else folder for folder in folders), name])
    return _ANY if _VARIES.search(word) or (_NAMES_A_SAMPLE.search(before) and not word.startswith("-")) else word
