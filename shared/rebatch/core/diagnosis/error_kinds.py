"""Names the kind of error that a log line states, in words that are all written here, so that none can be private."""

import re

from rebatch.core.diagnosis.log_tail import search

_CLASS = re.compile(r"(?<![^\s.(\[])([A-Z][A-Za-z]{0,60}(?:Error|Exception))(?![^\s:$()\]])")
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
    A Alg By Implemented In Lin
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


def kind_of_error(line: str) -> str:
    """An exception's class, or else a few plain words; empty if neither is known.

    Anything can be spelt like a class, so one is named only if it is made of the words that classes usually are.
    """
    for name in _CLASS.findall(line):
        if _WORDS_OF_CLASSES.issuperset(_WORD.findall(name)):
            return str(name)
    return next((kind for words, kind in _PLAIN_KINDS.items() if search(words, line)), "")
