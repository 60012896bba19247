"""The state machines: as drawn, as checked when they run, and as the only code that changes a stage or a state."""

import ast
import re
from collections import defaultdict
from itertools import product
from pathlib import Path

import pytest

import rebatch
from rebatch.core.model import reasons, transitions
from rebatch.core.model.attempt import Attempt, AttemptState
from rebatch.core.model.cohort import Cohort, Retry, Stage
from rebatch.core.model.indices import every
from rebatch.core.model.job import JobName, Phase
from rebatch.core.model.shape import Shape
from rebatch.core.model.transitions import ATTEMPT_TRANSITIONS, TASK_TRANSITIONS, IllegalTransition
from rebatch.core.model.verdict import Cause, Verdict

SOURCE = Path(rebatch.__file__).parent
ARCHITECTURE = (Path(__file__).parents[2] / "docs/architecture.md").read_text("utf-8")
SHAPE = Shape(cpu_milli=1000, memory_mib=1024, region="us-central1")
VERDICT = Verdict(Cause.PREEMPTED, "exit code 50001")

ARGUMENTS = {
    "launch": (SHAPE,),
    "exit_zero": (1,),
    "retry": (VERDICT, SHAPE, Retry()),
    "requeue": (None, SHAPE, Retry()),
    "give_up": (reasons.AttemptsSpent(12),),
    "cancel": (reasons.CancelCommand(),),
    "replay": (SHAPE, Retry()),
    "claim": (0, 180),
    "abandon": (reasons.Abandonment.REFUSED,),
    "drop": (0,),
    "find_job": ("uid", 0),
}


def arrows(title):
    """The (source, name, target) of each arrow in a Mermaid drawing. A box of states stands for each state in it."""
    drawing = re.search(rf"```mermaid\n---\ntitle: {title}\n---\n(.*?)```", ARCHITECTURE, re.DOTALL)[1]
    boxes = {name: states.split() for name, states in re.findall(r"state (\w+) \{([\w\s]+)\}", drawing)}
    return {
        (source, name, target)
        for start, end, names in re.findall(r"(\w+) --> (\w+): (.+)", drawing)
        for source, name, target in product(boxes.get(start, [start]), names.split(", "), boxes.get(end, [end]))
    }


def test_the_drawing_of_tasks_is_the_table():
    table = {(source, name, rule.target) for name, rule in TASK_TRANSITIONS.items() for source in rule.sources}
    assert arrows("Task stages") == table


def test_the_drawing_of_attempts_is_the_table():
    table = {
        arrow for name, rule in ATTEMPT_TRANSITIONS.items() for arrow in product(rule.sources, [name], rule.targets)
    }
    assert arrows("Attempt states") == table


@pytest.mark.parametrize("name", TASK_TRANSITIONS)
def test_a_task_transition_starts_only_from_its_own_stages(name):
    def stage_after(stage):
        try:
            cohort = Cohort(indices=every(1), stage=stage, shape=SHAPE)
            return getattr(transitions, name)(cohort, *ARGUMENTS.get(name, ())).stage
        except IllegalTransition:
            return None

    rule = TASK_TRANSITIONS[name]
    assert {stage: stage_after(stage) for stage in Stage} == dict.fromkeys(Stage) | dict.fromkeys(
        rule.sources, rule.target
    )


@pytest.mark.parametrize("name", ATTEMPT_TRANSITIONS)
def test_an_attempt_transition_starts_only_from_its_own_states(name):
    def state_after(state):
        attempt = transitions.plan_attempt(
            2, JobName("r", "j"), transitions.first_cohort(every(1), SHAPE), 1, nonce="", now=0
        )
        attempt.state = state
        try:
            if name == "follow_job":
                transitions.follow_job(attempt, Phase.QUEUED, started_at=None, ended_at=0)
            else:
                getattr(transitions, name)(attempt, *ARGUMENTS[name])
        except IllegalTransition:
            return None
        return attempt.state

    rule = ATTEMPT_TRANSITIONS[name]
    expected = dict.fromkeys(AttemptState) | dict.fromkeys(rule.sources, rule.targets[0])
    assert {state: state_after(state) for state in AttemptState} == expected


def writes(source):
    """What the code writes of the model: "stage", "state", "check_at", or "attempt" for an attempt's other fields."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) != "self":
            if node.attr in ("stage", "state", "check_at"):
                found.add(node.attr)
            elif node.attr in Attempt.__struct_fields__ and "attempt" in ast.unparse(node.value):
                found.add("attempt")
        elif isinstance(node, ast.Call):
            called = ast.unparse(node.func).rpartition(".")[2]
            keywords = {keyword.arg: ast.unparse(keyword.value) for keyword in node.keywords}
            if "stage" in keywords or called == "Cohort":
                found.add("stage")
            if called == "Attempt" or re.search(r"AttemptState|attempt.*\.state", keywords.get("state", "")):
                found.add("state")
            if called == "replace" and "check_at" in keywords:
                found.add("check_at")
    return found


def test_only_the_transitions_write_a_stage_or_a_state_and_only_the_schedule_a_check_at():
    modules = [path for path in SOURCE.rglob("*.py") if "emulators" not in path.parts]
    writers = {str(path.relative_to(SOURCE)): found for path in modules if (found := writes(path.read_text("utf-8")))}
    assert writers == {
        "core/model/transitions.py": {"stage", "state", "attempt"},
        "core/decide/schedule.py": {"check_at"},
    }


def test_a_field_of_a_run_is_assigned_by_its_own_methods_or_by_the_one_module_that_it_belongs_to():
    assigned = defaultdict(set)
    for path in (SOURCE / "core").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if stored and ast.unparse(node.value).endswith("run"):
                assigned[path.stem].add(node.attr)
    assert assigned == {
        "breaker": {"trial"},
        "prerequisites": {"waits_for", "unblocked_at"},
        "queue": {"long_wait"},
        "schedule": {"check_at", "changed_at", "fault"},
        "scouts": {"scoutings"},
        "succession": {"predecessor", "successor", "lapsed_claim"},
    }


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("replace(cohort, stage=Stage.FAILED)", {"stage"}),
        ("run.update(indices, replace, stage=stage)", {"stage"}),
        ("run.attempt(1).state = state", {"state"}),
        ("replace(attempt, state=AttemptState.QUEUED)", {"state"}),
        ("attempt.open_tasks -= indices", {"attempt"}),
        ("run.changed_at, run.check_at = now, now", {"check_at"}),
        ("replace(search, state=State.HELD)", set()),
    ],
)
def test_that_check_sees_each_way_of_writing(source, expected):
    assert writes(source) == expected
