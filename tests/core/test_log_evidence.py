"""What is read from a task's log: its signs, the line that states a bug, amounts, and what is kept out of evidence."""

import random
import re
from pathlib import Path
from re import _parser

import pytest
import yaml

from rebatch.core.diagnosis.classify import diagnose
from rebatch.core.diagnosis.error_lines import error_lines
from rebatch.core.diagnosis.evidence import first_needed, read_tail
from rebatch.core.diagnosis.log_patterns import BAD_ENDING, CONTINUED, HEAP_OPTION, LOG_SIGNS, STATED_ERROR, VAGUE_ERROR
from rebatch.core.diagnosis.log_tail import KEYWORDS, STACK_FRAME, search
from rebatch.core.diagnosis.quoting import without_particulars
from rebatch.core.job.tasks import Task
from rebatch.core.job.view import Job
from rebatch.core.model.verdict import Cause
from rebatch.core.policy import Rule

MESSAGES = yaml.safe_load((Path(__file__).parents[1] / "data/log-messages.yaml").read_text(encoding="utf-8"))
EXAMPLES = [(name, log) for name, kind in MESSAGES.items() for log in kind["examples"]]
LOOK_ALIKES = [
    (name, cause, log)
    for name, kind in MESSAGES.items()
    for each in kind["look_alikes"]
    for cause, log in (each if isinstance(each, dict) else {"application": each}).items()
]
GIB = 1024


def verdict_of(log, *, script=None, variables=None, code=1, rules=(), **options):
    spec = {"runnables": [{"script": {"text": script or "work"}}], "environment": {"variables": variables or {}}}
    return diagnose(Task(0, "FAILED", code), Job({"taskGroups": [{"taskSpec": spec}]}), log, rules, **options)


def short(value):
    return ascii(value[:40])


@pytest.mark.parametrize(("name", "log"), EXAMPLES, ids=short)
def test_examples(name, log):
    verdict, kind = verdict_of(log), MESSAGES[name]
    assert (verdict.cause, verdict.hopeless) == (kind["cause"], kind.get("hopeless", False))


@pytest.mark.parametrize(("name", "cause", "log"), LOOK_ALIKES, ids=short)
def test_look_alikes(name, cause, log):
    assert verdict_of(log).cause == cause
    assert name not in [sign.name for sign, _ in read_tail(log).signs]


@pytest.mark.parametrize("sign", LOG_SIGNS, ids=lambda sign: sign.name)
def test_each_sign_has_an_example_and_a_look_alike(sign):
    kind = MESSAGES[sign.name]
    assert sign in [found for log in kind["examples"] for found, _ in read_tail(log).signs]
    assert kind["look_alikes"]


def test_each_pattern_of_a_sign_has_an_example():
    found = [(sign, hit.line) for _, log in EXAMPLES for sign, hit in read_tail(log).signs]
    patterns = {pattern for sign in LOG_SIGNS for pattern in sign.says}
    matched = {pattern for sign, line in found for pattern in sign.says if search(pattern, line)}
    assert patterns - matched == set()


def sample(parsed, rng):
    """A random text that the parsed pattern is likely to match."""
    classes = {"CATEGORY_DIGIT": "7", "CATEGORY_SPACE": " ", "CATEGORY_NOT_WORD": " "}
    text = ""
    for operator, operand in parsed:
        match str(operator):
            case "LITERAL":
                text += chr(operand)
            case "RANGE":
                text += chr(rng.randint(*operand))
            case "CATEGORY":
                text += classes.get(str(operand), "q")
            case "ANY" | "NOT_LITERAL" | "NEGATE":
                text += " "
            case "IN":
                text += sample([rng.choice(operand)], rng)
            case "BRANCH":
                text += sample(rng.choice(operand[1]), rng)
            case "SUBPATTERN":
                text += sample(operand[3], rng)
            case "MAX_REPEAT":
                least, most, body = operand
                text += "".join(sample(body, rng) for _ in range(rng.randint(least, min(most, least + 1))))
    return text


def test_the_keywords_cover_every_pattern():
    """Otherwise a pattern could never match, since only lines with a keyword are looked at."""
    rng = random.Random(1)
    patterns = {(sign.about, pattern) for sign in LOG_SIGNS for pattern in sign.says}
    patterns |= {("", pattern) for pattern in (STATED_ERROR, VAGUE_ERROR, BAD_ENDING, CONTINUED, HEAP_OPTION)}
    missed = set()
    for about, pattern in sorted(patterns):
        parsed = _parser.parse(about), _parser.parse(pattern)
        for _ in range(100):
            line = " ".join(sample(part, rng) for part in parsed if len(part))
            if search(pattern, line) and (not about or search(about, line)) and not search(KEYWORDS, line):
                missed.add(line)
    assert missed == set()


def test_patterns_for_cloud_logging_need_no_escaping():
    assert not re.search(r'["\\]', KEYWORDS + STACK_FRAME)


def test_a_log_from_its_first_needed_line_gives_the_same_verdict():
    rng = random.Random(2)
    logs = [log for _, log in EXAMPLES] + [log for _, _, log in LOOK_ALIKES] + [log for log, _ in BUGS]
    for log in logs:
        lines = [*rng.choice(logs).splitlines(), *["step"] * rng.choice((0, 3, 40, 120)), *log.splitlines()]
        with_keyword = [position for position, line in enumerate(lines) if search(KEYWORDS, line)]
        first = first_needed([lines[position] for position in with_keyword], ())
        needed = [] if first is None else lines[with_keyword[first] :]
        assert verdict_of("\n".join(needed)) == verdict_of("\n".join(lines))


def test_stack_frames_do_not_push_the_cause_out_of_the_tail():
    frames = "goroutine 7 [select]:\nmain.(*Pool).work(0xc000012345, {0x1, 0x2})\n\t/app/pool.go:41 +0x1d\n\n"
    assert verdict_of("fatal error: runtime: out of memory\n" + frames * 2000).cause is Cause.OUT_OF_MEMORY


@pytest.mark.parametrize(("lines_after", "cause"), [(99, Cause.INFRASTRUCTURE), (100, Cause.APPLICATION)])
def test_a_rule_sees_only_the_tail(lines_after, cause):
    rules = [Rule(Cause.INFRASTRUCTURE, log="^no licence")]
    assert verdict_of("no licence\n" + "step\n" * lines_after, rules=rules).cause is cause


TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\n    raise ValueError(why)\n'
HANDLED = TRACEBACK + "KeyError: 'lane'\nusing the first lane\n"
BUGS = [
    (TRACEBACK + "KeyError: 'sample_id'\nuploading logs\ndone", "KeyError: 'sample_id'"),
    (TRACEBACK + "AssertionError", "AssertionError"),
    (TRACEBACK + "pkg.errors.Unsorted: row 3 comes before row 2", "pkg.errors.Unsorted: row 3 comes before row 2"),
    (
        "[E::hts_open] Error: a.bam is truncated\n" + TRACEBACK + "subprocess.CalledProcessError: Command 'x' failed",
        "[E::hts_open] Error: a.bam is truncated",
    ),
    (
        "a.LoadException: load\n\tat a.B.c(B.java:1)\nCaused by: java.lang.NullPointerException\n\t... 3 more",
        "Caused by: java.lang.NullPointerException",
    ),
    ("Error in f(x) : \n  object 'y' not found\nExecution halted", "Error in f(x) : object 'y' not found"),
    (
        "thread 'main' panicked at src/a.rs:2:5:\nattempt to divide by zero\nnote: run with `RUST_BACKTRACE=1`",
        "thread 'main' panicked at src/a.rs:2:5: attempt to divide by zero",
    ),
    ("panic: nil map\n\ngoroutine 1 [running]:\nmain.main()\n\t/a.go:4 +0x1d\nexit status 2", "panic: nil map"),
    ("a.c:3:1: error: expected ';'\nmake: *** [Makefile:2: all] Error 1", "a.c:3:1: error: expected ';'"),
    ("+ bwa mem\nrun.sh: line 2: bwa: command not found", "run.sh: line 2: bwa: command not found"),
    ("ERROR: row 9 has no lane\nERROR: Pipeline aborted", "ERROR: row 9 has no lane"),
    ("FATAL: short read\nname=r1\nMar 04 10:11:01 ... FATAL ERROR, exiting", "FATAL: short read"),
    ("cannot parse the header\nError: step align failed. See align.log for details", "cannot parse the header"),
    ("ERROR: no reads\n[ERROR] Re-run with -e to see the errors", "ERROR: no reads"),
    ("ERROR: no reads\nINFO closing the error log\nmean error rate 0.1", "ERROR: no reads"),
    ("NameError in rule a:\nname 'x' is not defined", "NameError in rule a: name 'x' is not defined"),
    ("--- EXCEPTION ---\nMSG:\n=====\nthe cache is old", "--- EXCEPTION --- MSG: the cache is old"),
    (HANDLED + TRACEBACK + "BadSample: S1 failed", "BadSample: S1 failed"),
    (HANDLED + TRACEBACK + "Unsorted", "Unsorted"),
    (HANDLED + TRACEBACK + "subprocess.TimeoutExpired: 'x' took 5 s", "subprocess.TimeoutExpired: 'x' took 5 s"),
    (HANDLED + TRACEBACK + "Gone: the server returned status 404", "Gone: the server returned status 404"),
    (HANDLED + "".join(f"[rank0]: {line}\n" for line in f"{TRACEBACK}Odd: 3".split("\n")), "[rank0]: Odd: 3"),
    (TRACEBACK + "ConnectionResetError: reset\nnext\n" + TRACEBACK + "Unsorted: row 3", "Unsorted: row 3"),
    ("TypeError: x is null\nnext\nBadSample: empty\n    at f (a.js:1:1)", "BadSample: empty"),
    ("ERROR: no cache\n" + "step\n" * 20 + "cannot parse the header", "cannot parse the header"),
    ("Died at run.pl line 7.", "Died at run.pl line 7."),
    ("cannot parse the header\nWARNING: error log not closed", "cannot parse the header"),
]


@pytest.mark.parametrize(("log", "line"), BUGS, ids=short)
def test_a_bug_is_shown_by_the_line_that_states_the_error(log, line):
    log = f"starting\n{log}"
    verdict = verdict_of(log)
    assert (verdict.cause, error_lines(verdict, log, ())[0]) == (Cause.APPLICATION, line)
    assert verdict_of(log, quote_logs=True).evidence == f"exit code 1: {line}"


RELAY = "subprocess.CalledProcessError: Command 'bwa mem' returned non-zero exit status 1."
CHAIN = "\n\nThe above exception was the direct cause of the following exception:\n\n"
ENDINGS = {
    "a banner adds nothing": ("ERROR: no reads\nERROR: Pipeline aborted", ["ERROR: no reads"]),
    "a handled exception is left out": (HANDLED + TRACEBACK + "BadSample: S1", ["BadSample: S1"]),
    "a chained one is kept": (f"{TRACEBACK}KeyError: 1{CHAIN}{TRACEBACK}Odd: S1", ["Odd: S1", "KeyError: 1"]),
    "a child's exception outranks its parent's": (HANDLED + TRACEBACK + RELAY, ["KeyError: 'lane'", RELAY]),
    "the first of many errors is kept": (
        "error: one\nerror: two\nerror: three\nerror: four",
        ["error: four", "error: one", "error: three"],
    ),
    "repeats take one line": (
        "error: no reads\n" + "error: lost a/1\nerror: lost a/2",
        ["error: lost a/2", "error: no reads"],
    ),
    "an indented line goes on": ("Error: bad sheet\n  row 3 is short\ndone", ["Error: bad sheet", "row 3 is short"]),
    "so does one before an indented line": ("Error: bad\nno value\n  in a.yml", ["Error: bad", "no value", "in a.yml"]),
    "a plain line before a traceback": (f"S1 has one mate\n{TRACEBACK}{RELAY}", [RELAY, "S1 has one mate"]),
    "a shell's trace is no message": ("S1 is odd\n+ echo step failed\nstep failed", ["step failed", "S1 is odd"]),
    "a signal adds to a banner": ("ERROR: sort failed\n[Exit code -4]", ["[Exit code -4]", "ERROR: sort failed"]),
    "a plain line before a banner": ("a\nS1 has one mate\nRun failed", ["Run failed", "S1 has one mate"]),
    "no words of an error": ("one\ntwo\nthree\n-----\nS1 has one mate", ["two", "three", "S1 has one mate"]),
    "an error long before the end": ("ERROR: no cache\n" + "step\n" * 20 + "one mate", ["ERROR: no cache", "one mate"]),
    "a sign and what it led to": (f"sort: memory exhausted\n{RELAY}", ["sort: memory exhausted", RELAY]),
}


@pytest.mark.parametrize(("log", "lines"), ENDINGS.values(), ids=ENDINGS)
def test_the_lines_that_add_to_the_first(log, lines):
    assert list(error_lines(verdict_of(log), log, ())) == lines


@pytest.mark.parametrize("before", [0, 170, 290, 300, 5000])
@pytest.mark.parametrize("after", [0, 90, 100, 300, 1_000_000])
def test_a_long_line_keeps_the_words_of_its_error_and_its_end(before, after):
    log = f"{'x' * before} FATAL {'y' * after} the sheet is empty"
    (line,) = error_lines(verdict_of(log), log, ())
    assert len(line) == min(len(log.strip()), 300) and "FATAL" in line and line.endswith("the sheet is empty")


@pytest.mark.parametrize(("code", "line"), [(141, "broken pipe"), (50001, "the Spot VM was preempted")])
def test_a_task_that_was_ended_from_outside_is_shown_by_its_exit_code(code, line):
    assert error_lines(verdict_of("step 1", code=code), "step 1", ()) == (f"exit code {code}: {line}",)


def test_errors_under_one_banner_are_told_apart():
    digests = [verdict_of(f"ERROR: {error}\nERROR: Pipeline aborted").digest for error in ("no a/1", "no b/2", "odd")]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("log", "digest"),
    [
        ("KeyError: 'lane'", "8c4b"),
        ("cat: a.fq: No such file or directory", "e560"),
        ("Error in f(x) : \n  object 'y' not found\nExecution halted", "49aa"),
        ("ERROR: " + "very " * 200 + "long", "61c0"),
        ("sort: memory exhausted", "512a"),
    ],
    ids=short,
)
def test_an_error_keeps_the_digest_under_which_runs_have_stored_it(log, digest):
    assert verdict_of(log).digest == digest


@pytest.mark.parametrize(("path", "cause"), [("/out/a", Cause.MISCONFIGURED), ("/etc/a", Cause.APPLICATION)])
def test_a_refused_write_is_followed_through_the_containers_mounts(path, cause):
    spec = {
        "runnables": [{"container": {"imageUri": "worker", "volumes": ["/mnt/disks/results:/out"]}}],
        "volumes": [{"gcs": {"remotePath": "results"}, "mountPath": "/mnt/disks/results"}],
    }
    log = f"touch: cannot touch '{path}': Permission denied"
    verdict = diagnose(Task(0, "FAILED", 1), Job({"taskGroups": [{"taskSpec": spec}]}), log, ())
    assert (verdict.cause, error_lines(verdict, log, ())) == (cause, (log,))


@pytest.mark.parametrize(("name", "log"), EXAMPLES, ids=short)
def test_a_sign_is_shown_by_the_line_that_decided(name, log):
    verdict = verdict_of(log)
    assert verdict_of(error_lines(verdict, log, ())[0]).digest == verdict.digest != ""


def test_ordinary_output_is_not_quoted():
    assert verdict_of("step 1\nstep 2, 0 errors", code=139).evidence == "exit code 139: segmentation fault"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgresql://app:hunter2@db.example.org/x", "postgresql://app:***@db.example.org/x"),
        ("https://app:p@ss/word@db.example.org", "https://app:***@db.example.org"),
        ("https://abcdefghij0123456789abcd@git.example.org/a", "https://***@git.example.org/a"),
        ("Authorization: Bearer abc.def-123456", "Authorization: Bearer ***"),
        ("https://h/o?X-Goog-Signature=9f8e7d&x=1", "https://h/o?X-Goog-Signature=***&x=1"),
        ("https://h/o?key=abc123", "https://h/o?key=***"),
        ("DB_PASSWORD='two words' x", "DB_PASSWORD=*** x"),
        ("tool --api-key abc", "tool --api-key ***"),
        ("['tool', '--password', 'abc']", "['tool', '--password', ***]"),
        ("{'user': 'app', 'password': 'abc'}", "{'user': 'app', 'password': ***}"),
        ("curl -u app:abc h", "curl -u app:*** h"),
        ("bad token 0123456789abcdef0123", "bad token ***"),
        ("rejected ya29." + "x" * 300, "rejected ***"),
        ("rejected ghp_" + "x" * 36, "rejected ***"),
        ("pin 4711 for long-value", "pin ${PIN_SECRET} for ${NAME}"),
        ("https://app:long-value@h", "https://app:${NAME}@h"),
        ("unexpected token: 'else' in task-0123456789abcdef01", "unexpected token: 'else' in task-0123456789abcdef01"),
    ],
)
def test_secrets_are_masked_in_a_quote(text, masked):
    variables = {"PIN_SECRET": "4711", "NAME": "long-value", "N": "1"}
    verdict = verdict_of(f"ValueError: {text}", variables=variables, quote_logs=True)
    assert verdict.evidence == f"exit code 1: ValueError: {masked}"


@pytest.mark.parametrize(
    ("log", "evidence"),
    [
        ("KeyError: 'patient'", "exit code 1: KeyError"),
        ("Caused by: java.lang.NullPointerException", "exit code 1: NullPointerException"),
        ("patient.errors.JSONDecodeError: at 3", "exit code 1: JSONDecodeError"),
        ("subprocess.TimeoutExpired: Command 'patient' timed out", "exit code 1: TimeoutExpired"),
        ("cat: patient: No such file or directory", "exit code 1: a missing file"),
        ("SmithError: no consent", "exit code 1"),
        ("NA12878Error: no consent", "exit code 1"),
        ("AKIAIOSFODNNEXAMPLEError: refused", "exit code 1"),
        ("error: cannot open /data/KeyError", "exit code 1"),
        ("error in sample 'ValueError'", "exit code 1"),
        ("write patient.bam: No space left on device", "the log shows a full disk"),
        ("patient is locked", "the log shows a match for a rule of the policy"),
    ],
)
def test_evidence_names_only_the_kind_of_error(log, evidence):
    rules = [Rule(Cause.INFRASTRUCTURE, log="locked")]
    verdict = verdict_of(log, rules=rules)
    assert re.fullmatch(re.escape(evidence) + r" \(error [0-9a-f]{4}\)", verdict.evidence)
    assert verdict.cause is verdict_of(log, rules=rules, quote_logs=True).cause
    assert error_lines(verdict, log, rules) == (log,)


@pytest.mark.parametrize(
    "line",
    [
        "ValueError: no consent from {}",
        "ValueError: cannot sort {}_tumour",
        "ValueError: login with password={}x failed",
        "ValueError: cannot read /data/{}x/reads",
        "ValueError: cannot write to {}x@example.org",
        "ValueError: bad key {}7x",
    ],
)
def test_a_digest_cannot_confirm_a_guess_at_a_sample_or_a_secret(line):
    names = ("ant", "bumblebees")
    assert len({verdict_of(line.format(name), variables={"SAMPLE": name}) for name in names}) == 1


def test_errors_that_differ_only_after_a_long_start_are_told_apart():
    start = "ERROR " + "in the stage of the pipeline " * 6
    assert verdict_of(f"{start}: bad header").digest != verdict_of(f"{start}: unsorted input").digest


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("OSError: no file '/data/a/NA12878.bam'", "OSError: no file '/data/control.bam'", True),
        ("OSError: no file 'tumour.bam'", "OSError: no file 'normal.bam'", True),
        ("IndexError: index 7 of 3, at 0x7f3a", "IndexError: index 1,204 of 1.5e3, at 0x55bc", True),
        ("cannot allocate 900 MiB", "cannot allocate 1.1 GiB", True),
        ("KeyError: 'sample_id'", "KeyError: 'lane'", False),
        ("java.io.IOException: bad", "java.io.EOFException: bad", False),
        ("OSError: /a: no such file", "OSError: /a: permission denied", False),
    ],
)
def test_which_evidence_is_alike(one, other, alike):
    assert (without_particulars(one) == without_particulars(other)) is alike


@pytest.mark.parametrize(
    ("log", "mib"),
    [
        ("Error: cannot allocate vector of size 14.5 Gb", 14.5 * GIB),
        ("MemoryError: Unable to allocate 74.5 GiB for an array with shape (100000, 100000)", 74.5 * GIB),
        ("memory allocation of 17179869184 bytes failed", 16 * GIB),
        ("runtime: out of memory: cannot allocate 8589934592-byte block\nfatal error: out of memory", 8 * GIB),
        ("malloc(4294967296) failed", 4 * GIB),
        ("4035M / 62G ERROR Too big to fit into available memory. You need approx. 212GB of free RAM", 212 * GIB),
        ("# Native memory allocation (mmap) failed to map 34359738368 bytes for committing memory.", 32 * GIB),
        ("ERROR: Not enough free space in /data, have 9 GB available but need at least 150 GB.", 150 * GIB),
        ("ERROR: insufficient disk space: 120 GB required, 18 GB available", 120 * GIB),
        ("ERROR: insufficient disk space: available 18 GB, required 120 GB", 120 * GIB),
        ("ERROR: insufficient disk space\nRequired: 300 GB\nAvailable: 18 GB", 300 * GIB),
        ("Out of memory: Killed process 41 (python3) total-vm:99999999kB", 0),
        ("MemoryError", 0),
    ],
    ids=str,
)
def test_how_much_was_wanted(log, mib):
    assert verdict_of(log).wanted_mib == mib


HEAP = "java.lang.OutOfMemoryError: Java heap space"


@pytest.mark.parametrize(
    ("log", "job", "option"),
    [
        (HEAP, {"script": "java -Xmx4g -jar a.jar"}, "-Xmx4g"),
        (HEAP, {"variables": {"JAVA_TOOL_OPTIONS": "-Xmx3072m"}}, "-Xmx3072m"),
        (f"+ java -Xmx9G -jar a.jar\n{HEAP}", {}, "A fixed -Xmx keeps"),
        ("JavaScript heap out of memory", {"script": "node --max-old-space-size=512 a"}, "--max-old-space"),
        (HEAP, {"script": "java -jar a.jar"}, None),
        (f"+ java -Xmx9g -jar a.jar\n{HEAP}", {"script": 'java -Xmx"$(free_gb)"g -jar a.jar'}, None),
        ("There is insufficient memory for the Java Runtime Environment", {"script": "java -Xmx64g -jar a.jar"}, None),
    ],
)
def test_a_fixed_heap_is_not_retried(log, job, option):
    verdict = verdict_of(log, **job)
    assert (verdict.cause, verdict.hopeless) == (Cause.OUT_OF_MEMORY, bool(option))
    assert (option or "") in verdict.fix


def test_a_heaps_option_that_only_the_log_has_is_among_the_errors_lines():
    log = f"+ java -Xmx9G -jar a.jar\n{HEAP}"
    assert error_lines(verdict_of(log), log, ()) == (HEAP, "+ java -Xmx9G -jar a.jar")
