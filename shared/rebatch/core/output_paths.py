"""The grammar of a declared output or checkpoint: `gs://bucket/name`, with {index}, ${VAR} and * in it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from rebatch.core.errors import BadInput

INDEX = "BATCH_TASK_INDEX"
COUNT = "BATCH_TASK_COUNT"
CHECKPOINT = "REBATCH_CHECKPOINT"

_PLACEHOLDER = re.compile(r"\$\{([^{}]+)\}")
_IN_A_BUCKET = re.compile(r"gs://[a-z0-9]([a-z0-9._-]*[a-z0-9])?/.", re.DOTALL)


class Template(NamedTuple):
    """A path as it was declared, before a task's variables are filled in."""

    called: str
    """How an error names it."""
    pieces: list[list[str]]
    """What stands between its wildcards, each as literal text and variable names by turns."""
    index_edges: tuple[tuple[bool, bool], ...]
    """For each wildcard, whether the task's index stands just before it, and just after it."""

    def expand(self, variables: Mapping[str, str], batch_variables: Mapping[str, str]) -> tuple[str, ...]:
        """The text between the wildcards, for one task."""
        expanded = []
        for parts in self.pieces:
            filled = parts.copy()
            try:
                filled[1::2] = [batch_variables.get(name) or variables[name] for name in parts[1::2]]
            except KeyError as unset:
                raise BadInput(
                    f"{self.called} uses ${{{unset.args[0]}}}, which task {batch_variables[INDEX]} does "
                    "not have: set it in the job's environment.variables, or correct the path"
                ) from None
            expanded.append("".join(filled))
        if not _IN_A_BUCKET.match(expanded[0] + "*" * bool(self.index_edges)):
            raise BadInput(
                f"{self.called} is not in a bucket: write gs://bucket/name, with * only in the name, "
                "and a bucket that starts and ends with a small letter or a digit"
            )
        return tuple(expanded)


@lru_cache(maxsize=256)
def parse_template(text: str) -> Template:
    return _parse(text, f"the output {text!r}", "a file")


@lru_cache(maxsize=256)
def parse_prefix(text: str) -> Template:
    """Matches every file or folder whose name begins with the text."""
    return _parse(text.removesuffix("*") + "*", f"the checkpoint prefix {text!r}", "the start of a path")


def _parse(text: str, called: str, what: str) -> Template:
    spelt_out = re.sub(r"\$?\{index\}", f"${{{INDEX}}}", text)
    literal = _PLACEHOLDER.sub("-", spelt_out)
    fix = f"name {what}, using only {{index}}, ${{VAR}} and * (which stays within one folder)"
    if "**" in literal or literal.endswith("/"):
        raise BadInput(f"{called} names folders: {fix}")
    if re.search(r"[{}]|\$[A-Za-z_]", literal):
        raise BadInput(f"{called} has an unknown placeholder: {fix}")
    pieces = [_PLACEHOLDER.split(piece) for piece in spelt_out.split("*")]
    edges = ((left[-2:] == [INDEX, ""], right[:2] == ["", INDEX]) for left, right in pairwise(pieces))
    return Template(called, pieces, tuple(edges))


def policy_path(text: str) -> str:
    """A path in a policy. It is refused if `expand` would refuse it for every job, whatever the job's variables."""
    if re.search(r"\s", text):
        raise BadInput(f"the output {text!r} holds white space: give each path as an item, and write * for a space")
    template = parse_template(text)
    variables = {name: "x" for parts in template.pieces for name in parts[1::2]}
    before, *names_and_text = template.pieces[0]
    if names_and_text and not before:
        variables[names_and_text[0]] = "gs://bucket/x"
    template.expand(variables, {INDEX: "0", COUNT: "1"})
    return text
