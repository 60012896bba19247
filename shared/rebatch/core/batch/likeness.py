"""Tells which jobs are alike enough to learn sizes from one another: the same program, asking for about the same.

A workload is too coarse for that, since many programs share an image, and too fine, since it changes with the image's
tag and with every word of a script. Here words that vary from one sample to the next are left out.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from itertools import pairwise

from rebatch.core.batch.fields import Part, get_path, runnables_of, shared_variables, split_image
from rebatch.core.batch.ownership import engine_of, engine_task_of
from rebatch.core.batch.pins import images_of
from rebatch.core.batch.sheet_job import own_commands
from rebatch.core.batch.spec import shape_of
from rebatch.core.batch.status import Job
from rebatch.core.batch.wrapper import has_sheet, own_script

_MOST_CHARACTERS = 100_000
_WORD = re.compile(r"""[\n;|&]|[^\s;|&()<>="',]+""")
_ENDS_A_COMMAND = frozenset("\n;|&")
_PROGRAM_FILE = re.compile(r"\.(py|sh|bash|r|rmd|pl|rb|js|jl|jar|m|ipynb)$", re.IGNORECASE)
_VARIES = re.compile(r"[0-9/.]")
_NAMES_A_SAMPLE = re.compile(r"(sample|subject|patient|name|[-_]id|input|output|prefix|file|dir|path)s?$", re.I)
_ANY = "*"


def sizing_key_of(job: Job, profile_name: str) -> str:
    """A digest that similar jobs share. Empty if the job does not show which program it runs."""
    if (program := _program(job)) is None:
        return ""
    shape = shape_of(job)
    asked = shape.asked or shape
    request = [round(math.log2(max(amount, 1))) for amount in (asked.cpu_milli, asked.memory_mib)]
    repositories = [split_image(image)[0] for image in images_of(job)]
    return _digest([profile_name, repositories, program, request, bool(shape.gpus)])


def image_tags_digest_of(job: Job) -> str:
    """A digest of the job's images with their tags, which `sizing_key_of` leaves out."""
    return _digest(images_of(job))[:8]


def _program(job: Job) -> list[object] | None:
    """Cromwell and Nextflow keep a task's command in a bucket, so only their labels can tell."""
    if engine_of(job) in ("Cromwell", "Nextflow"):
        task = engine_task_of(job)
        return [task.name] if task else None
    sheet = has_sheet(job)
    return [*(_runnable(each, sheet=sheet) for each in runnables_of(job)), _variables(shared_variables(job))]


def _runnable(runnable: Part, *, sheet: bool) -> list[object]:
    script, container = own_script(runnable), get_path(runnable, "container")
    words = [container.get("entrypoint") or "", *(container.get("commands") or ())]
    command = " ".join(own_commands(runnable) if sheet and container.get("commands") else words)
    text = script.get("text") or script.get("path") or command
    return [*_lasting_words(text), _variables(get_path(runnable, "environment", "variables"))]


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


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
