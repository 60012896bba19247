"""Wrapped runnables are really run, in every shell that is installed, as Batch's agent and docker would start them."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rebatch.core.build.cleaning import clean
from rebatch.core.build.traits import traits_of
from rebatch.core.errors import BadInput
from rebatch.core.job.rows import MAX_ROW_BYTES
from rebatch.core.job.view import Job
from rebatch.files.sheets import sheet_of
from tests.core.specs import container, retried, script, spec, task_spec, variables, with_sheet

AWKWARD = 'it\'s "q" $(touch hit) `touch hit` ${HOME} \\n \\\\ %s * ~ é 🧬\r\n\tEOF\n\n'
WHO = 'echo "$BATCH_TASK_INDEX/$BATCH_TASK_COUNT"'
PYTHON_WHO = "import os; print(os.environ['BATCH_TASK_INDEX'] + '/' + os.environ['BATCH_TASK_COUNT'])"
BASH = shutil.which("bash")


@pytest.fixture(params=["dash", "bash", "busybox"])
def start(request, tmp_path):
    """Starts one runnable of one task, with this shell as /bin/sh. Scripts are written to the test's own directory."""
    found = shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")
    shell, work = tmp_path / "sh", tmp_path / "work"
    shell.symlink_to(found)
    work.mkdir()
    for applet in ("tr", "cut", "head", "tail", "env") if request.param == "busybox" else ():
        (tmp_path / applet).symlink_to(found)

    def local(text):
        return text.replace("/tmp/rebatch.", f"{tmp_path}/rebatch.").replace("PATH=/usr/", f"PATH={tmp_path}:/usr/")

    def start(job, position=0, runnable=0, **overrides):
        chosen, group = task_spec(job)["runnables"][runnable], job["taskGroups"][0]
        env = {"PATH": os.environ["PATH"], "BATCH_TASK_INDEX": str(position), "BATCH_TASK_COUNT": group["taskCount"]}
        own = group["taskEnvironments"][position] if "taskEnvironments" in group else {}
        for scope in (task_spec(job).get("environment", {}), own, chosen.get("environment", {})):
            env |= scope.get("variables", {})
        env = {name: value for name, value in (env | overrides).items() if value is not None}
        if "container" in chosen:
            assert chosen["container"]["entrypoint"] == "/bin/sh"
            arguments = map(local, chosen["container"]["commands"])
        else:
            arguments = [tmp_path / "runnable"]
            arguments[0].write_text(local(chosen["script"]["text"]))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([shell, *arguments], env=env, cwd=work, **pipes)

    return start


@pytest.fixture
def run(start):
    def run(job, *args, stdin=b"", **overrides):
        process = start(job, *args, **overrides)
        out, err = process.communicate(stdin, timeout=30)
        return process.returncode, out.decode(), err.decode()

    return run


@pytest.fixture(params=["text", "path", "container"])
def python(request, tmp_path):
    """Makes a runnable of each kind from Python source."""

    def python(source):
        text, path = f"#!{sys.executable} -SE\n{source}", tmp_path / "program"
        path.write_text(text)
        return {
            "text": script(text),
            "path": {"script": {"path": str(path)}},
            "container": container(entrypoint=sys.executable, commands=["-SE", "-c", source]),
        }[request.param]

    return python


def seventh(*runnables, **fields):
    return retried(spec(*runnables, count=10, **fields), [7])


def test_each_position_runs_as_its_original_index(run, python):
    job = retried(spec(python(PYTHON_WHO), count=1000), [999, 0, 41])
    assert [run(job, position) for position in range(3)] == [(0, f"{index}/1000\n", "") for index in (0, 41, 999)]


def test_the_last_of_ten_thousand(run):
    job = retried(spec(script(WHO), count=100_000), range(90_000, 100_000))
    assert run(job, 9_999) == (0, "99999/100000\n", "")


@pytest.mark.parametrize(
    "text",
    [
        WHO,
        f"\n #!/bin/false\n{WHO}",
        f"#!\n{WHO}",
        f"#!{BASH}\n[[ 1 ]] && {WHO}",
        f"#! \t{BASH} \t -eu  \n[[ $- == *e*u* ]] && {WHO}",
        f"#!/usr/bin/env bash\n[[ 1 ]] && {WHO}",
        f"#!{sys.executable}\n{PYTHON_WHO}",
    ],
)
@pytest.mark.parametrize("mode", [None, 0o644, 0o755], ids=["text", "path", "executable path"])
def test_shebangs(run, tmp_path, text, mode):
    runnable = script(text)
    if mode:
        path = tmp_path / "work" / "-it's $(a) script\n"
        path.write_text(text)
        path.chmod(mode)
        runnable = {"script": {"path": path.name}}
    assert run(seventh(runnable)) == (0, "7/10\n", "")


def test_a_shebang_has_one_argument_as_in_linux(run):
    assert run(seventh(script("#!/usr/bin/printf a  * b|%.0s"))) == (0, "a  * b|", "")


@pytest.mark.skipif(sys.platform != "linux", reason="Batch's VMs run ELF programs")
def test_a_path_may_be_a_binary(run):
    assert "BATCH_TASK_INDEX=7" in run(seventh({"script": {"path": "/usr/bin/env"}}))[1].splitlines()


def test_a_missing_program_exits_127(run):
    assert run(seventh({"script": {"path": "/no/such"}}))[0] == run(seventh(container(entrypoint="/no/such")))[0] == 127


@pytest.mark.parametrize("body", ["", AWKWARD, AWKWARD * 4000, "🧬" * 100_000], ids=["empty", "odd", "long", "wide"])
def test_a_script_arrives_byte_for_byte(run, tmp_path, body):
    text = f"#!/bin/cat\n{body}"
    assert run(seventh(script(text))) == (0, text, "")
    assert not list((tmp_path / "work").iterdir())


@settings(max_examples=10, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_arrives(run, body):
    assert run(seventh(script(f"#!/bin/cat\n{body}")))[1] == f"#!/bin/cat\n{body}"


def test_a_containers_arguments_arrive(run):
    arguments = ["", AWKWARD, "-c", "$BATCH_TASK_INDEX", " ", ""]
    job = seventh(container(entrypoint="printf", commands=["[%s]", *arguments]))
    assert run(job) == (0, "".join(f"[{argument}]" for argument in arguments), "")


def test_the_program_has_its_own_surroundings(run, python, tmp_path):
    source = "import json, os, sys; print(json.dumps([sys.argv[1:], sys.stdin.read(), os.getcwd(), dict(os.environ)]))"
    own = {"ODD": AWKWARD, "EMPTY": "", "PATH": "/nowhere", "TMPDIR": "/nowhere", "i": "mine", "file": "mine"}
    code, out, _ = run(seventh(python(f"{source}; sys.exit(42)"), variables=own), stdin=b"one\ntwo")
    arguments, stdin, directory, env = json.loads(out)
    assert (code, arguments, stdin, Path(directory)) == (42, [], "one\ntwo", (tmp_path / "work").resolve())
    assert own.items() <= env.items()
    assert not [name for name in env if name.startswith(("rebatch_", "REBATCH_SCRIPT"))]


AT_RISK = {
    **dict.fromkeys(("spring.profiles.active", "1st", "-dash", "two words", "é", "rebatch_file", "IFS"), AWKWARD),
    **dict.fromkeys(("PS1", "PS2", "PS4", "OLDPWD", "PWD", "BASH", "BASH_VERSION", "COMP_WORDBREAKS"), "/mine"),
    **dict.fromkeys(("RANDOM", "SRANDOM", "PPID", "LINENO", "OPTIND", "OPTERR", "SHLVL", "SECONDS", "UID"), "42"),
    "empty.one": "",
    "BASH_FUNC_module%%": "() { :; }",
    "SHELLOPTS": "errexit:nounset:pipefail",
    "PATH": "/nowhere",
}
PRINT_VARIABLES = "import json, os; print(json.dumps(dict(os.environ)))"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the variables are read from /proc")


@on_linux
@pytest.mark.parametrize("declared", [True, False], ids=["in the job", "from an image or an env file"])
def test_variables_that_a_shell_would_change_arrive(run, python, declared):
    job = seventh(python(PRINT_VARIABLES), variables=dict(AT_RISK) if declared else None)
    code, out, err = run(job, **AT_RISK)
    assert (code, err) == (0, "")
    assert (AT_RISK | {"BATCH_TASK_INDEX": "7"}).items() <= json.loads(out).items()


@on_linux
def test_so_does_every_variable_that_bash_knows(run):
    names = subprocess.run([BASH, "-c", "f() { compgen -v; }; : | :; f"], env={}, capture_output=True, text=True).stdout
    own = dict.fromkeys(set(names.split()) - {"_", "BASHOPTS", "SHELLOPTS"}, "3")
    out = run(seventh(container(entrypoint=sys.executable, commands=["-SE", "-c", PRINT_VARIABLES])), **own)[1]
    assert len(own) > 30 and own.items() <= json.loads(out).items()


@on_linux
def test_a_program_may_have_an_equals_sign_in_its_path(run, tmp_path):
    (program := tmp_path / "day=1").symlink_to(sys.executable)
    job = seventh(container(entrypoint=str(program), commands=["-SE", "-c", PRINT_VARIABLES]))
    assert json.loads(run(job, **{"a.b": "c"})[1])["a.b"] == "c"


@pytest.mark.parametrize(
    ("options", "code"),
    [("-e a.b=c", 78), ("--env='PS1=x'", 78), ("-ite a.b", 78), ("--env-file /e", 78), ("-e A=b.c --rm", 0), ("", 0)],
)
def test_without_the_tools_to_keep_them_a_task_that_needs_them_stops(run, options, code):
    job = seventh(container(entrypoint="echo", commands=["ran"], options=options))
    commands = task_spec(job)["runnables"][0]["container"]["commands"]
    commands[1] = commands[1].replace("/proc/self/", "/no/proc/")
    exit_code, out, err = run(job)
    assert (exit_code, out, "variables cannot be kept" in err) == (code, "" if code else "ran\n", bool(code))


def test_a_comment_does_not_make_a_script_a_wrapper(run):
    assert run(seventh(script(f"#!/bin/sh\n# rebatch: retries this\n{WHO}"))) == (0, "7/10\n", "")


def test_the_first_releases_wrapper_is_recognised():
    copy = retried(spec(count=100), [5, 50, 70])
    task_spec(copy)["runnables"][0]["script"]["text"] = (
        "#!/bin/sh\n# rebatch: gives this task the index that it had in the original job, then runs its program "
        "unchanged.\nrebatch_fail() {"
    )
    retry = retried(copy, [1])
    assert variables(retry)["REBATCH_TASK_INDICES"] == "50"
    assert task_spec(retry)["runnables"] == task_spec(copy)["runnables"]


def test_signals_reach_the_program_itself(start, python):
    with start(seventh(python("import os, sys; print(os.getpid(), flush=True); sys.stdin.read()"))) as process:
        assert int(process.stdout.readline()) == process.pid
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM


def test_exported_shell_options_pass_through(run):
    job = seventh(
        script(f"#!{BASH}\n[[ $- == *e*u* && $- != *f* ]] && {WHO}"), variables={"SHELLOPTS": "errexit:nounset"}
    )
    assert run(job) == (0, "7/10\n", "")


@pytest.mark.parametrize(
    "damage",
    [
        *({"BATCH_TASK_INDEX": value} for value in (None, "", "2", "-1", "01", "x", "$(echo 0)", "9" * 30)),
        *({"REBATCH_TASK_INDICES": value} for value in (None, "", "3", "3 7 8", "* 7", "x 7", "10 7")),
        *({"REBATCH_TASK_COUNT": value} for value in (None, "", "3")),
        {"BATCH_TASK_COUNT": "10"},
    ],
    ids=str,
)
def test_nothing_runs_without_a_sure_index(run, damage):
    job = retried(spec(script("echo ran"), container(entrypoint="echo", commands=["ran"]), count=10), [3, 7])
    for runnable in range(2):
        code, out, err = run(job, 0, runnable, **damage)
        assert (code, out) == (78, "")
        assert "program was not run" in err


@pytest.mark.parametrize("lost", ["REBATCH_SCRIPT_PARTS", "REBATCH_SCRIPT_1"])
def test_part_of_a_script_never_runs(run, lost):
    assert run(seventh(script("echo ran\n" + "#" * 40_000)), **{lost: None})[:2] == (78, "")


def test_a_container_need_not_be_told_the_count(run):
    assert run(seventh(container(entrypoint="sh", commands=["-c", WHO])), BATCH_TASK_COUNT=None)[1] == "7/10\n"


def test_our_variables_win_at_every_level(run):
    stale = {"REBATCH_TASK_INDICES": "1", "REBATCH_TASK_COUNT": "2", "REBATCH_ATTEMPT": "9"}
    job = spec(
        script(f"{WHO} $REBATCH_ATTEMPT $SAMPLE", environment={"variables": {**stale}, "secretVariables": {**stale}}),
        count=4,
        variables=stale,
        group={"taskEnvironments": [{"variables": stale | {"SAMPLE": sample}} for sample in "abcd"]},
    )
    retry = retried(job, [1, 3])
    assert [run(retry, position)[1] for position in range(2)] == ["1/4 2 b\n", "3/4 2 d\n"]
    assert task_spec(retry)["runnables"][0]["environment"]["secretVariables"] == {}


def test_a_retry_of_a_copy_of_a_retry_keeps_the_first_indices(run, python):
    copy = retried(spec(python(PYTHON_WHO), count=100), [5, 50, 70])
    assert run(retried(copy, [1, 2]), 1)[1] == run(retried(copy), 2)[1] == "70/100\n"


def test_an_edited_copy_of_a_retry_is_not_divided():
    copy = retried(spec(count=100), [5, 50, 70])
    task_spec(copy)["runnables"].append(script(WHO))
    assert "edited copy" in traits_of(Job(copy)).why_indivisible


def test_every_runnable_is_wrapped_and_keeps_its_settings(run):
    fields = {"background": True, "alwaysRun": True, "ignoreExitStatus": True, "timeout": "5s", "displayName": "x"}
    job = seventh(script(f"{WHO} first", **fields), script(f"{WHO} second"))
    first, second = task_spec(job)["runnables"]
    assert fields.items() <= first.items()
    assert first["script"] == second["script"]
    assert [run(job, 0, runnable)[1] for runnable in range(2)] == ["7/10 first\n", "7/10 second\n"]


def test_a_program_that_reindexes_itself_is_only_given_the_list():
    job = spec(container(entrypoint=None), count=10, variables={"REBATCH_REINDEX": "program"})
    retry = retried(job, [2, 9])
    assert task_spec(retry)["runnables"] == task_spec(job)["runnables"]
    assert (variables(retry)["REBATCH_TASK_INDICES"], variables(retry)["REBATCH_TASK_COUNT"]) == ("2 9", "10")
    assert variables(retried(retry, [1]))["REBATCH_TASK_INDICES"] == "9"


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (spec(container(entrypoint=None), count=3), "names no entrypoint"),
        (spec(container(options="--entrypoint=bwa"), count=3), "--entrypoint"),
        (spec(container(options="-e N=$BATCH_TASK_INDEX"), count=3), "options use BATCH_TASK_"),
        (spec(container(options="-v /mnt/$BATCH_JOB_ID:/out"), count=3), "options use BATCH_JOB_"),
        (spec(container() | {"ignoreExitStatus": True}, count=3), "skipped unseen"),
        (spec(container(volumes=["/mnt/${BATCH_TASK_INDEX}:/data"]), count=3), "a volume"),
        (spec(count=3, task={"volumes": [{"gcs": {"remotePath": "b/$BATCH_TASK_INDEX"}}]}), "a volume"),
        (spec({"script": {"path": "/mnt/$BATCH_TASK_INDEX.sh"}}, count=3), "path"),
        (spec(count=3, variables={"BATCH_TASK_INDEX": "1"}), "sets BATCH_TASK_INDEX"),
        (spec(script(environment={"secretVariables": {"BATCH_TASK_COUNT": "s"}}), count=3), "sets BATCH_TASK_COUNT"),
        (spec(count=3, variables={"REBATCH_SCRIPT_0": "x"}), "rename"),
        (spec(script("a\0b"), count=3), "NUL"),
        (spec(script("#" * 997_000), count=3), "1 MB"),
        (spec(script(), {"barrier": {}}, count=3), "all together"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_divided_is_refused_but_can_be_rerun_whole(job, reason):
    with pytest.raises(BadInput, match=reason):
        retried(job, [1])
    assert task_spec(clean(Job(retried(job))))["runnables"] == task_spec(job)["runnables"]


SHOW_ROW = ("import json, os; print(json.dumps({k: v for k, v in os.environ.items() if k.startswith(SHOWN)}))").replace(
    "SHOWN", "('ROW_', 'BATCH_TASK_INDEX', 'BATCH_TASK_COUNT', 'REBATCH_S')"
)
CELLS = ["", AWKWARD, "007", "%", "%045,;", "\\0101\\c", "-n", " a  b ", "*", "[a-z]?", "\n", "\x01\x7f\x81\x88", "."]


def seen(run, job, position):
    code, out, err = run(job, position)
    assert (code, err) == (0, "")
    return json.loads(out)


def test_a_task_sees_its_own_row_and_no_other_in_every_attempt(run, python, tmp_path):
    rows = [{"id": f"S{index}"} | {f"c{n}": cell for n, cell in enumerate(CELLS)} for index in range(1000)]
    job = with_sheet(spec(python(SHOW_ROW)), sheet_of(rows, "id"))
    retry = retried(job, [3, 640, 999])
    for attempt, position, index in [(job, 0, 0), (job, 999, 999), (retry, 1, 640), (retried(retry, [2]), 0, 999)]:
        row = {f"ROW_{heading.upper()}": cell for heading, cell in rows[index].items()}
        assert seen(run, attempt, position) == row | {"BATCH_TASK_INDEX": str(index), "BATCH_TASK_COUNT": "1000"}
    assert not list((tmp_path / "work").iterdir())


@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=4))
def test_any_text_in_a_cell_stays_text(run, cells):
    row = {f"ROW_{n}": cell for n, cell in enumerate(cells)}
    program = container(entrypoint=sys.executable, commands=["-SE", "-c", SHOW_ROW])
    job = with_sheet(spec(program), sheet_of([{name[4:] + "x": cell for name, cell in row.items()}]))
    assert [cell for name, cell in sorted(seen(run, job, 0).items()) if name.startswith("ROW_")] == cells


def test_the_longest_row_can_be_exported(run, python):
    cells = ["a", "é" * (MAX_ROW_BYTES // 2 - 1), "$" * (MAX_ROW_BYTES // 4 - 1)]
    job = with_sheet(spec(python(SHOW_ROW)), sheet_of({"text": cell} for cell in cells))
    assert [seen(run, job, index)["ROW_TEXT"] for index in range(3)] == cells


def test_a_program_that_looks_its_index_up_gets_its_row_and_its_position(run, python):
    job = spec(python(SHOW_ROW), variables={"REBATCH_REINDEX": "program"})
    retry = retried(with_sheet(job, sheet_of({"id": name} for name in "abcd")), [1, 3])
    assert seen(run, retry, 1) == {"ROW_ID": "d", "BATCH_TASK_INDEX": "1", "BATCH_TASK_COUNT": "2"}


@pytest.mark.parametrize(
    "damage",
    [
        {"REBATCH_SHEET_0": "a,1,;b,2,"},
        {"REBATCH_SHEET_0": "b,2,;"},
        {"REBATCH_SHEET_0": None},
        {"REBATCH_SHEET_COLUMNS": "ROW_ID"},
        {"REBATCH_SHEET_SIZES": "x"},
        {"BATCH_TASK_INDEX": "3"},
    ],
)
def test_nothing_runs_if_the_row_is_in_doubt(run, damage):
    job = with_sheet(spec(script("echo ran")), sheet_of({"id": name, "n": "1"} for name in "abc"))
    code, out, err = run(job, 0, **damage)
    assert (code, out) == (78, "")
    assert "the task's program was not run" in err


IDENTITY = 'echo "$BATCH_JOB_ID $BATCH_JOB_UID $BATCH_TASK_RETRY_ATTEMPT $REBATCH_JOB_ID $BATCH_TASK_INDEX"'
FROM_BATCH = {"BATCH_JOB_ID": "align-5f2c-r2", "BATCH_JOB_UID": "other", "BATCH_TASK_RETRY_ATTEMPT": "0"}


@pytest.mark.parametrize("sheet", [False, True], ids=["array", "sheet"])
@pytest.mark.parametrize("indices", [[0, 1, 2], [0, 2]], ids=["whole", "partial"])
def test_each_task_sees_the_first_job_and_its_own_count(run, python, sheet, indices):
    job = spec(python(f"import os; os.system({IDENTITY!r})"), count=3)
    job = with_sheet(job, sheet_of({"id": name} for name in "abc")) if sheet else job
    counts = [12, 0, 3][: len(indices)]
    retry = retried(job, indices, times_run=counts)
    assert [run(retry, position, **FROM_BATCH) for position in range(len(indices))] == [
        (0, f"align align-5f2c {count} align-5f2c-r2 {index}\n", "")
        for count, index in zip(counts, indices, strict=True)
    ]


@pytest.mark.parametrize(("batchs_own", "seen"), [("2", "3"), (None, "1"), ("x[$(touch hit)]", "1")])
def test_batchs_own_retries_of_a_retry_count_too(run, batchs_own, seen):
    retry = retried(spec(script("echo $BATCH_TASK_RETRY_ATTEMPT; ls")))
    assert run(retry, BATCH_TASK_RETRY_ATTEMPT=batchs_own) == (0, f"{seen}\n", "")


@pytest.mark.parametrize("damaged", ["1 2", "x", "1 2 *"])
def test_nothing_runs_if_the_count_is_in_doubt(run, damaged):
    assert run(retried(spec(script("echo ran"), count=3)), 2, REBATCH_TIMES_RUN=damaged)[:2] == (78, "")


def test_an_id_that_the_job_sets_itself_is_left_to_batch(run):
    retry = retried(spec(script("echo $BATCH_JOB_ID $BATCH_JOB_UID"), variables={"BATCH_JOB_ID": "mine"}))
    assert run(retry)[1] == "mine align-5f2c\n"
