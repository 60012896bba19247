"""What is stored under one name, or in one field, and read under another."""

import msgspec
import pytest

from rebatch.core.decide.verdicts import EXAMPLES_PER_KIND, group_by_verdict
from rebatch.core.model import reasons
from rebatch.core.model.attempt import AttemptFinding
from rebatch.core.model.cohort import Cohort, Retry
from rebatch.core.model.indices import Indices
from rebatch.core.model.run import Scouting
from rebatch.core.model.shape import Traits
from rebatch.core.model.verdict import Cause, Memory, Verdict
from tests.core.test_dividing import GANG, failed_run


@pytest.mark.parametrize(
    ("struct", "name", "stored"),
    [
        (Retry, "owed_in_observe_mode", "owed"),
        (Retry, "as_first_run", "never_started"),
        (Retry, "without_remedy", "unremedied"),
        (Retry, "undoes_shrinking", "unshrunk"),
        (Cohort, "refunded", "unremedied"),
        (Scouting, "steps_up", "growths"),
        (Traits, "why_starts_only_once", "why_not_rerun"),
        (Verdict, "engine_can_judge", "rc_delivered"),
    ],
)
def test_a_field_keeps_the_name_under_which_releases_stored_it(struct, name, stored):
    assert {field.name: field.encode_name for field in msgspec.structs.fields(struct)}[name] == stored


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({"type": "LeftToNextflow", "obstacle": "x"}, "as x. The failure goes back to Nextflow, whose errorStrategy"),
        ({"type": "NotWithoutTheRest"}, f"without the rest: {GANG}"),
    ],
)
def test_an_ending_is_read_and_written_as_releases_stored_it(stored, words):
    ending = msgspec.convert(stored, reasons.Ending)
    assert words in str(ending)
    assert msgspec.to_builtins(ending) == stored


@pytest.mark.parametrize(
    ("cause", "resource", "reader", "value"),
    [
        (Cause.OUT_OF_MEMORY, "", "full_memory", Memory.VM),
        (Cause.OUT_OF_MEMORY, "gpu", "full_memory", Memory.GPU),
        (Cause.OUT_OF_MEMORY, "heap", "full_memory", Memory.HEAP),
        (Cause.DISK_FULL, "gpu", "full_memory", None),
        (Cause.DISK_FULL, "", "full_disk", "boot"),
        (Cause.DISK_FULL, "scratch", "full_disk", "scratch"),
        (Cause.DISK_FULL, "scratch", "quota", ""),
        (Cause.QUOTA, "CPUS", "quota", "CPUS"),
        (Cause.TIMEOUT, "task", "timed_out_runnable", None),
        (Cause.TIMEOUT, "0", "timed_out_runnable", 0),
    ],
)
def test_what_ran_out_is_read_by_its_cause(cause, resource, reader, value):
    assert getattr(Verdict(cause, "", resource=resource), reader) == value


def errors(count):
    return {n: Verdict(Cause.APPLICATION, f"error {n}", 1, digest=f"d{n}") for n in range(count)}


def test_evidence_for_which_there_is_no_room_is_borrowed_and_marked():
    run = failed_run()
    groups = group_by_verdict(run, run.attempt(1), errors(EXAMPLES_PER_KIND + 2))
    borrowed = {verdict.evidence: list(tasks) for verdict, tasks in groups.items() if verdict.borrowed}
    assert borrowed == {"like another task's: error 0": [EXAMPLES_PER_KIND, EXAMPLES_PER_KIND + 1]}


def test_borrowed_evidence_that_was_stored_without_the_mark_keeps_its_words_and_its_source():
    run, source = failed_run(), errors(1)[0]
    stored = msgspec.to_builtins(source) | {"evidence": "like another task's: error 0"}
    unmarked = msgspec.convert(stored, Verdict)
    run.attempt(1).add_finding(AttemptFinding(Indices([0]), source, "retry"))
    run.attempt(1).add_finding(AttemptFinding(Indices([1]), unmarked, "retry"))
    assert (unmarked.evidence, unmarked.borrowed) == (stored["evidence"], False)
    assert list(group_by_verdict(run, run.attempt(1), {2: source})) == [source]
