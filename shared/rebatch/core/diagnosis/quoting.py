"""What may be kept of a line of a log: its kind and a digest, or if the policy allows, a quote without secrets."""

import re
from hashlib import blake2s
from typing import NamedTuple

from rebatch.core.diagnosis.log_tail import Hit, compiled, search
from rebatch.core.job.view import Job
from rebatch.core.model.verdict import Cause, Verdict

_DIGEST_BYTES = 2  # enough to tell a job's few errors apart, and too few to single out a line
_DIGESTED_CHARS, _DIGESTED_WORDS = 800, 50
_QUOTE_CHARS = 200
# Shorter values, such as "1" or "true", would be found in every line.
_SHORTEST_MASKED = 8
_SHORTEST_MASKED_SECRET = 4

_SECRET_NAME = r"pass(?:word|wd|phrase)|pwd|secret|token|credential|signature|(?:api|access|private|account)[-_]?key"
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s&;,'"$][^\s&;,'"]*)"""
_SECRETS = (  # each keeps its first group, and loses the rest
    r"(\w://[^\s/:@]*:)[^\s$][^\s]*(@)",  # a URL's password
    r"(\w://)[\w-]{20,}(@)",  # a token in place of a URL's user
    r"(?i)(\b(?:bearer|authorization\W{1,4}(?:basic|token)) )[\w.~+/=-]{8,}()",
    rf"(?i)((?:{_SECRET_NAME}|[?&](?:key|sig))\w*=|--[\w-]*(?:{_SECRET_NAME})(?:',)? ){_VALUE}()",
    rf"""(?i)((?:{_SECRET_NAME})['"]: ?|(?:pass(?:word|wd)|secret|key): )(?:"[^"]*"|'[^']*'|\S*\d\S*)()""",
    r"(?i)(token:? )[\w.~+/=-]{16,}()",
    r"((?:^|\s)(?:-u|--user) [^\s:]+:)[^\s$]\S*()",  # curl
    r"()\b(?:ya29\.|AIza|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|sk-|hf_|AKIA|ASIA|eyJ)[\w.-]{16,}()",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----).*()",
)
_NOISE = re.compile(
    r"^\[?\d{4}[-/]\d\d[-/]\d\d[T ][\d:.,]{5,18}(?:Z|[+-][\d:]{4,5})?\]? ?"  # a leading time
    r"|(?:^|(?<=: ))\d{1,8} (?=Killed)"  # a process id
    r"| on zones/[\w-]{1,40}/instances/\d{1,30}"
)
_PARTICULARS = re.compile(
    r"(?<!\w)(?:"  # trying again from each letter of a long word would take quadratic time
    r"""[^\s'"]*[/@][^\s'"]*"""  # a path, a URL or an address
    r"|[\w.-]+\.[a-z][a-z0-9]{0,6}(?![\w.(])"  # a file's name
    r"|[\w.-]*\d[\w.,-]*(?: ?[KMGT]i?B\b| bytes\b)?"  # a number, or an id with a digit in it
    r")"
)

_CLASS = re.compile(r"(?<![^\s.(\[])([A-Z][A-Za-z]{0,60}(?:Error|Exception|Expired))(?![^\s:$()\]])")
_WORD = re.compile(r"[A-Z][a-z]+|[A-Z]+(?![a-z])")
_WORDS_OF_CLASSES = frozenset(
    """
    API Aborted Access Address Allocation Already Analysis Arg Argument Arithmetic Array Arrow Assertion Attribute Auth
    Authentication Axis Bad Bind Blocking Bounds Broken Buffer CSV Call Called Cancelled Cast Certificate Child Class
    Client Closed Column Command Compile Compute Concurrent Config Configuration Connect Connection Conversion
    Credentials Data Database Date Decode Def Default Denied Directory Division Domain EOF Element Empty Encode Error
    Eval Exception Execution Exists Failed Field File Floating Format Found HTTP Host IO Illegal Import Indentation
    Index Initializer Input Integrity Internal Interrupted Invalid Invocation Is JSON Java Json Key Length Limit Link
    Load Local Lookup Malformed Mapping Match Max Memory Merge Method Mismatch Missing Modification Module Name Negative
    No Not Null Number OS Object Of Operation Operational Out Output Overflow Parameter Parse Parser Path Permission
    Pickling Pipe Point Pointer Process Programming Protocol Range Read Recursion Reference Refresh Refused Request
    Reset Resource Response Retry Rule Runtime SQL SSL Schema Security Server Service Shape Size Socket Spark Stack
    State Status Storage String Such Syntax System Target Time Timeout Transport Type URI URL Unbound Unchecked Undef
    Unicode Unknown Unpickling Unsupported Usage User Validation Value Var Version Workflow Write XML YAML Zero Zip
    A Alg By Expired Implemented In Lin
    """.split()  # noqa: SIM905
)
_PLAIN_KINDS = {
    "command not found|: not found$": "a missing command",
    "no such file": "a missing file",
    "permission denied|access denied": "a refused access",
    "syntax error": "a fault of syntax",
    "unbound variable": "a variable that is not set",
    "assertion.* failed": "a failed assertion",
    "segmentation fault|illegal instruction|bus error|core dumped|panic(:|ked at)": "a crash",
}


class Log(NamedTuple):
    """The end of a log, with what it takes to keep its text out of a verdict."""

    text: str | None
    """None if none could be had."""
    job: Job
    position: int
    quotable: bool

    def verdict(self, cause: Cause, code: int | None, hit: Hit, *, kind: str, lead: str = "") -> Verdict:
        """The verdict that a line decides. Its evidence is `lead`, and then the `kind` of error with the digest."""
        variables = [
            (name, part)
            for each in (self.job.variables_of_task(self.position), *(each.variables for each in self.job.runnables))
            for name, value in each.items()
            for part in value.splitlines()
            if part and part in hit.line
        ]
        variables.sort(key=lambda variable: -len(variable[1]))
        digest = _digest(kind, hit, [value for _, value in variables])
        evidence = ": ".join(filter(None, (lead, _quote(hit, variables) if self.quotable else kind)))
        return Verdict(cause, evidence if self.quotable else f"{evidence} (error {digest})", code, digest=digest)


def kind_of_error(line: str) -> str:
    """An exception's class, or else a few plain words; empty if neither is known.

    All the words are written here, so that none can be private. Anything can be spelt like a class, so one is named
    only if it is made of the words that classes usually are.
    """
    for name in _CLASS.findall(line):
        if _WORDS_OF_CLASSES.issuperset(_WORD.findall(name)):
            return str(name)
    return next((kind for words, kind in _PLAIN_KINDS.items() if search(words, line)), "")


def _digest(kind: str, hit: Hit, values: list[str]) -> str:
    """Secrets, the values of variables, numbers and paths have no part in it, so it cannot confirm a guess at one."""
    line = _NOISE.sub("", hit.line)
    for value in values:  # a short one is taken only as a whole word
        whole = len(value) < _SHORTEST_MASKED
        line = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", "0", line) if whole else line.replace(value, "0")
    line = without_particulars(one_line(_without_secrets(line), around=hit.words, most=_DIGESTED_CHARS))
    # A line that was cut short ends at a place that depends on how long its particulars were.
    words = re.findall(r"\w+", line)[:_DIGESTED_WORDS]
    return blake2s(" ".join([kind, *words]).encode(), digest_size=_DIGEST_BYTES).hexdigest()


def _quote(hit: Hit, variables: list[tuple[str, str]]) -> str:
    """The line without the values of the job's variables, passwords or tokens."""
    line = hit.line
    for name, value in variables:
        if len(value) >= (_SHORTEST_MASKED_SECRET if search(_SECRET_NAME, name) else _SHORTEST_MASKED):
            line = line.replace(value, f"${{{name}}}")
    line = _without_secrets(line)
    return abridged(one_line(line, most=len(line)), hit.words, _QUOTE_CHARS)


def _without_secrets(line: str) -> str:
    for secret in _SECRETS:
        line = compiled(secret).sub(r"\1***\2", line)
    return line


def one_line(text: str, *, around: str = "", most: int = _QUOTE_CHARS) -> str:
    """Printable text of at most `most` characters, without its time, process id or instance id."""
    text = _shortened(_NOISE.sub("", " ".join(text.split())), around, most)
    return text if text.isprintable() else "".join(char if char.isprintable() else "\ufffd" for char in text)


def abridged(text: str, around: str, most: int) -> str:
    """At most `most` characters, with the words `around` and the end, where a long line usually has its reason."""
    if len(text) <= most:
        return text
    around, end = around[: most // 5], most * 2 // 5
    if 0 < (outside := len(text) - end - text.find(around)) < len(around):  # the cut would fall within the words
        end += outside
    return _shortened(text[:-end], around, most - end) + text[-end:]


def _shortened(text: str, around: str, most: int) -> str:
    """At most `most` characters, among which are the words `around`."""
    start = text.find(around)
    if len(text) > most and start + len(around) > most - 1:
        text = "…" + text[max(min(start - most // 2, len(text) - most + 1), 0) :]
    return text[: most - 1] + "…" if len(text) > most else text


def without_particulars(line: str) -> str:
    """The line without its numbers and paths, which is the same for tasks that failed alike."""
    return _PARTICULARS.sub("#", line)
