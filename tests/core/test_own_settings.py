"""What holds when several profiles, or the policy and a job's own settings, state the same key."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebatch.core.build.own_settings import checked_settings, with_settings
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.machines.machine_types import FAMILIES
from rebatch.core.model.verdict import Cause
from rebatch.core.policy import Limits, Machines, Policy, Step
from rebatch.core.policy.own_settings import SIZE, read_own
from rebatch.core.policy.statements import as_json
from rebatch.core.policy.tightening import GENERATIONS, TIGHTEN, overruled
from tests.core.specs import spec

ROOT = Path(__file__).parents[2]


def block(key, value):
    for name in reversed(key.split(".")):
        value = f"{{{name}: {value}}}"
    return value


def meet(deployed, own):
    """The job's profile, and what it is told."""
    policy = Policy.parse(f"defaults: {deployed}")
    assert not read_own(own).problem
    return policy.profile_for({}, own), list(overruled(policy.stated_for({}), read_own(own).stated))


def carrying(text):
    return spec(variables={"REBATCH_SETTINGS": text})


def test_every_limit_and_machine_key_has_a_rule():
    sections = {"limits": Limits, "machines": Machines}
    assert set(TIGHTEN) == {f"{name}.{key}" for name, each in sections.items() for key in each.__struct_encode_fields__}


def test_every_cpu_platform_has_a_generation():
    ranked = {f"{maker} {name}" for maker, names in GENERATIONS.items() for name in names}
    assert {platform for family in FAMILIES.values() for platform in family.platforms} <= ranked


@pytest.mark.parametrize(
    ("key", "deployed", "own", "holds", "told"),
    [
        ("limits.memory", "64GiB", "8GiB", "8GiB", False),
        ("limits.memory", "8GiB", "64GiB", "8GiB", True),
        ("limits.memory", "512GiB", "1TiB", "512GiB", True),
        ("limits.attempts_per_task", "3", "3", "3", False),
        ("limits.retry_usd_per_run", "5", "null", "5", True),
        ("limits.retry_usd_per_run", "null", "0", "0", False),
        ("limits.waste_usd", "100", "null", "100", True),
        ("limits.on_demand_usd_per_hour", "0", "1", "0", True),
        ("limits.resumes", "5", "6", "5", True),
        ("limits.max_active_retries", "2", "null", "2", True),
        ("limits.queue_time", "1d", "1h", "1h", False),
        ("machines.allow", "[n2, c2]", "[c2, n2]", "[n2, c2]", False),
        ("machines.allow", "[n2, c2]", "[c2, m1]", "[c2]", True),
        ("machines.allow", "[n2]", "[m1]", "[n2]", True),
        ("machines.allow", "[n2]", "[]", "[n2]", True),
        ("machines.allow", "[]", "[m1]", "[m1]", False),
        ("machines.deny", "[e2]", "[n1]", "[n1, e2]", False),
        ("machines.deny", "[e2]", "[]", "[e2]", True),
        ("machines.gpus", "[L4, A100]", "[A100]", "[A100]", False),
        ("machines.gpus", "[L4, A100]", "[H100, A100, L4]", "[L4, A100]", True),
        ("machines.gpus", "[L4]", "[]", "[L4]", True),
        ("machines.gpus", "[]", "[H100]", "[]", True),
        ("machines.on_demand", "true", "false", "false", False),
        ("machines.on_demand", "false", "true", "false", True),
        ("machines.min_cpu_platform", "''", "AMD Rome", "AMD Rome", False),
        ("machines.min_cpu_platform", "Intel Skylake", "Intel Ice Lake", "Intel Ice Lake", False),
        ("machines.min_cpu_platform", "Intel Skylake", "Intel Haswell", "Intel Skylake", True),
        ("machines.min_cpu_platform", "Intel Skylake", "AMD Turin", "Intel Skylake", True),
        ("machines.min_cpu_platform", "Intel Skylake", "''", "Intel Skylake", True),
        ("quote_logs", "false", "true", "false", True),
        ("causes.preempted.retries", "3", "4", "3", True),
        ("rules", "{exit_codes: 9, cause: timeout}", "[]", "{exit_codes: 9, cause: timeout}", True),
        ("machines.deny", "null", "[]", "[]", False),
    ],
)
def test_a_stated_key_can_only_be_tightened(key, deployed, own, holds, told):
    profile, warnings = meet(block(key, deployed), block(key, own))
    assert profile == Policy.parse(f"defaults: {block(key, holds)}").profile_for({})
    assert [warning.split()[0] for warning in warnings] == [key] * told


def test_what_is_not_stated_can_be_loosened_key_by_key():
    own = "{limits: {waste_usd: null}, machines: {deny: []}, causes: {timeout: {retries: 5}}}"
    profile, warnings = meet("{limits: {memory: 8GiB}, causes: {timeout: {factor: 3}}}", own)
    assert (profile.limits, profile.machines.deny, warnings) == (Limits(memory_mib=8192, waste_usd=None), (), [])
    assert (profile.causes[Cause.TIMEOUT].retries, profile.causes[Cause.TIMEOUT].factor) == (5, 3)
    assert all(isinstance(cause, Cause) for cause in profile.causes)


@pytest.mark.parametrize(
    ("key", "bound", "passing", "keeping"),
    [
        ("limits.memory", "8GiB", "memory: 16GiB", "memory: 8GiB"),
        ("limits.memory", "8GiB", "machine_type: n2-highmem-64, memory: 1GiB", "machine_type: n2-standard-2"),
        ("limits.on_demand_usd_per_hour", "1", "spot: false", "spot: true"),
        ("machines.on_demand", "false", "spot: false", "spot: true"),
        ("machines.allow", "n2", "machine_type: c2-standard-4", "machine_type: n2-standard-4"),
        ("machines.deny", "n1", "machine_type: custom-2-4096", "machine_type: n2-standard-4"),
        ("machines.gpus", "L4", "gpu_type: H100", "gpu_type: L4"),
        ("machines.gpus", "L4", "machine_type: a2-highgpu-1g", "machine_type: g2-standard-4"),
        ("machines.min_cpu_platform", "Intel Ice Lake", "machine_type: n1-standard-4", "machine_type: c3-standard-4"),
    ],
)
def test_steps_are_no_way_round_the_others_bounds(key, bound, passing, keeping):
    steps = block("causes.timeout.steps", f"[{{{passing}}}, {{{keeping}}}, {{instance_template: big}}]")
    kept = Policy.parse(f"defaults: {block('causes.timeout.steps', f'{{{keeping}}}')}").profile_for({}).causes
    profile, warnings = meet(block(key, bound), steps)
    assert profile.causes == kept == meet(steps, block(key, bound))[0].causes
    assert [(each.split()[0], each.split()[-1]) for each in warnings] == [
        (f"causes.timeout.steps[{position}]", key) for position in (0, 2)
    ]


def test_a_built_in_value_does_not_bound_steps():
    profile, warnings = meet("{}", block("causes.timeout.steps", "{spot: false}"))
    assert (profile.causes[Cause.TIMEOUT].steps, warnings) == ((Step(spot=False),), [])


def test_a_copy_of_the_policy_changes_nothing():
    text = "{limits: {on_demand_usd_per_hour: 1}, causes: {timeout: {steps: {spot: false}}}}"
    assert meet(text, text) == (Policy.parse(f"defaults: {text}").profile_for({}), [])


def test_settings_are_combined_once():
    policy, own = Policy.parse("defaults: {wave: 1m}"), "scouts: 0"
    assert policy.profile_for({"run": "a"}, own) is policy.profile_for({"run": "b"}, own)


EXAMPLES = [path.read_text() for path in (ROOT / "infra/policies").glob("*.yaml")] + re.findall(
    r"```yaml\n(.*?)```", (ROOT / "docs/policy.md").read_text(), re.S
)
AWKWARD = 'defaults: {rules: [{cause: hung, log: "010"}, {cause: hung, log: "1.10"}, {cause: hung, log: "😀 \\"x"}]}'


@pytest.mark.parametrize("text", [*EXAMPLES, AWKWARD], ids=lambda text: text[:20])
def test_a_file_loses_nothing_on_its_way_into_a_job(text):
    policy = Policy.parse(text)
    for profile in policy.profiles:
        job, warnings = with_settings(Job(spec()), policy.stated_for(profile.match.labels))
        assert warnings == []
        got = job.profile_in(Policy())
        assert [key for key in got.__struct_fields__ if getattr(got, key) != getattr(profile, key)] in (
            [],
            ["name", "match"],
        )


def test_a_file_joins_what_the_job_states():
    job = carrying("{limits: {memory: 8GiB, resumes: 9}, machines: {deny: n1}, scouts: 1, wave: 1m}")
    file = Policy.parse("defaults: {limits: {memory: 1TiB, resumes: 2}, machines: {deny: c2}, scouts: 5}")
    job, warnings = with_settings(Job(job), file.stated_for({}))
    assert len(warnings) == 4
    assert json.loads(job.settings) == {
        "limits": {"memory": "8GiB", "resumes": 2},
        "machines": {"deny": ["n1", "c2"]},
        "scouts": 5,
        "wave": "1m",
    }


def test_a_file_that_states_too_much_for_one_job_is_refused():
    file = Policy.parse(json.dumps({"defaults": {"rules": [{"cause": "hung", "log": "x" * 100}] * 200}}))
    with pytest.raises(BadInput, match=r"what the policy states for this job.*16,000 bytes"):
        with_settings(Job(spec()), file.stated_for({}))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "scouts: 1\nlimits: {memroy: 1GiB}",
            "REBATCH_SETTINGS, line 2: limits.memroy: unknown key: did you mean memory?",
        ),
        ("defaults: {scouts: 1}", "write the keys that go under it"),
        ("name: other", "remove it"),
        ("sites: []", "only the deployed policy"),
        ('{"limits": ', "not valid"),
        ("policy.yaml", "expected keys with values"),
        ("scouts: 1\n" + "#" * 100_000, "larger than the limit of 16,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_settings_name_the_place_and_the_fix(text, words):
    with pytest.raises(BadInput, match=re.escape(words)):
        checked_settings(Job(carrying(text)))
    assert len(Job(carrying(text)).settings) <= SIZE.most_bytes + 1


def test_settings_count_wherever_the_job_sets_them_if_they_agree():
    def runnable(text):
        return {"script": {"text": "work"}, "environment": {"variables": {"REBATCH_SETTINGS": text}}}

    assert Job(spec(runnable("scouts: 1"), runnable("scouts: 1"))).profile_in(Policy()).scouts == 1
    with pytest.raises(BadInput, match="here is a second"):
        checked_settings(Job(spec(runnable('{"scouts": 1}'), runnable('{"scouts": 2}'))))


WORDS = st.sampled_from(["limits", "machines", "causes", "timeout", "steps", "rules", "gpus", "memory", "1", "L4", ""])


@given(st.recursive(st.none() | st.booleans() | WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner)))
def test_any_value_is_read_or_has_a_problem(value):
    own = read_own(json.dumps(value))
    assert (
        own.problem.startswith("REBATCH_SETTINGS") or read_own(as_json(own.stated)).stated.keys() == own.stated.keys()
    )
