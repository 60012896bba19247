"""PyYAML's composer, with limits on nesting and aliases. Its loaders would respell scalars and hide repeated keys."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import yaml

from rebatch.core.documents import Integer, Null, Where, describe
from rebatch.core.limits import JOB, Limit

MAX_DEPTH = 64
MAX_ALIASED = 4_000_000
"""How much a text's aliases may stand for, counting each character once and each value as 16."""

_TAG = "tag:yaml.org,2002:"
_TAGS = {None, "!"} | {_TAG + tag for tag in ("str", "int", "float", "bool", "null", "timestamp", "map", "seq")}
_SCALARS = {f"{_TAG}null": Null, f"{_TAG}int": Integer}


class Unreadable(Exception):
    def __init__(self, mark: Any, problem: str, *, syntax: bool = False) -> None:
        self.line, self.problem, self.syntax = mark.line + 1, problem, syntax


class Composer(yaml.composer.Composer, yaml.CSafeLoader):
    """Gives each node its plain `data`. The composer is Python's, because deep nesting crashes the C one."""

    def __init__(self, text: str, limit: Limit, *, last_wins: bool = False) -> None:
        if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
            mark = yaml.Mark("", 0, text.count("\n", 0, found.start()), 0, None, 0)
            raise Unreadable(mark, "it holds a control character: remove it, and save the file as UTF-8 text")
        yaml.CSafeLoader.__init__(self, text)
        self._text, self._limit, self._last_wins, self.anchors = text, limit, last_wins, {}
        self._depth = self._size = self._aliased = self._values = 0
        self.repeats: list[tuple[int, str, str]] = []
        """Each repeated key: its line, its name, and whether its "first" or "last" value was kept."""

    def roots(self) -> Iterator[Any]:
        try:
            while self.check_node():
                yield self.get_node()
        except yaml.MarkedYAMLError as error:
            mark: Any = error.problem_mark
            written = self._text[self._text.rfind("\n", 0, mark.index) + 1 :].partition("\n")[0]
            near = f" at {describe(written)}" if written else ""  # This shows up a tab.
            start = (error.context_mark or mark).line
            begun = f", {error.context} from line {start + 1}" if start != mark.line else ""
            fix = "check brackets and quotes here and above, use plain spaces, and quote text with `: `, `{` or `*`"
            if space := re.search(r"^.*?[:-]\xa0|^ *\xa0", self._text, re.MULTILINE):
                number = self._text.count("\n", 0, space.start()) + 1
                fix = f"line {number} has a no-break space, as text from a web page may: replace it with a plain one"
            raise Unreadable(mark, f"not valid YAML{near} ({error.problem}{begun}): {fix}", syntax=True) from None

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        mark, size_before = event.start_mark, self._size
        self._values += 1
        if self._values > self._limit.most_values:
            raise Unreadable(mark, self._limit.too_many_values)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(self.get_event())
        if event.tag not in _TAGS:
            raise Unreadable(mark, f"the tag {describe(event.tag)} means nothing here: quote text that starts with !")
        if self._depth > MAX_DEPTH:
            raise Unreadable(mark, f"it nests more than {MAX_DEPTH} levels deep: check its brackets and indentation")
        self.anchors.pop(event.anchor, None)  # YAML lets an anchor be used again.
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        self._size += 16 + len(getattr(event, "value", ""))
        node.size, node.data = self._size - size_before, self._data(node)
        return node

    def _alias(self, event: Any) -> Any:
        anchor, mark = event.anchor, event.start_mark
        node: Any = self.anchors.get(anchor)
        if not hasattr(node, "data"):
            fix = "add one, or quote text that starts with `*`"
            raise Unreadable(mark, f"the alias {describe(anchor)} has no finished anchor above it: {fix}")
        self._size += node.size
        self._aliased += node.size
        if self._aliased > MAX_ALIASED:
            raise Unreadable(mark, "its aliases expand to too much: write the values out, with fewer aliases")
        return node

    def _data(self, node: Any) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return _SCALARS.get(node.tag, str)(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [item.data for item in node.value]
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        last_wins = self._last_wins or any(key.data == "<<" for key, _ in node.value)  # as gcloud has it
        for key, value in node.value:
            if not isinstance(key.data, str):
                raise Unreadable(
                    key.start_mark, f"{describe(key.data)} cannot be a key: fill in the template, or quote it"
                )
            if key.data == "<<":
                bases = value.data if isinstance(value.data, list) else [value.data]
                if not all(isinstance(base, dict) for base in bases):
                    raise Unreadable(key.start_mark, "`<<` merges mappings only: write `<<: *name`")
                for name, item in (pair for base in bases for pair in base.items()):
                    merged.setdefault(name, item)
            elif key.data in own:
                self.repeats.append((key.start_mark.line + 1, key.data, "last" if last_wins else "first"))
            if key.data != "<<" and (last_wins or key.data not in own):
                own[str(key.data)] = value.data
        return merged | own


@lru_cache(maxsize=1)  # a file may get several warnings
def _root(text: str, position: int) -> Any:
    with suppress(Unreadable):  # Not all JSON is YAML, which has no surrogate pairs either.
        return next(islice(Composer(text.replace(r"\ud", r"\u0"), JOB).roots(), position, None), None)
    return None


def line_of(text: str, where: Where) -> int:
    """The line of a value's key, or of the nearest one above it that is written out; 0 if there is none."""
    if (node := _root(text, int(where[0]))) is None:
        return 0
    line: int = node.start_mark.line + 1
    with suppress(StopIteration, LookupError):
        for step in where[1:]:
            if isinstance(node, yaml.ScalarNode):  # One value that stands for a list of one.
                break
            if isinstance(step, int):
                key = node = node.value[step]
            else:
                key, node = next(pair for pair in node.value if pair[0].data == step)
            line = key.start_mark.line + 1
    return line
