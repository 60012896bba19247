import copy
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rebatch.core.errors import BadInput
from rebatch.core.model.verdict import Cause
from rebatch.core.policy import Policy, Profile, Rule, Site, Step, parse_step
from rebatch.core.policy.keys import CausePolicy

LAYERED = """
defaults:
  machines: {deny: [e2, N1]}
  limits: {memory: 64g, retry_usd_per_run: 5}
  causes: {out_of_memory: {factor: 3}}
  rules: {exit_codes: 9, cause: timeout}
profiles:
  - name: big
    match: {labels: {step: align, size: big}}
    machines: {deny: c2}
    limits: {retry_usd_per_run: null}
    causes: {out_of_memory: {retries: 7}}
  - {name: align, match: {labels: {step: align}}, patience: 30d}
"""


@pytest.mark.parametrize(
    "text", ["", "\n", "# nothing yet\n", "---\n", "{}", "version: 1\ndefaults:\nsites:\nprofiles:"]
)
def test_an_empty_policy_is_the_built_in_one(text):
    assert Policy.parse(text) == Policy(text=text)


def test_a_profile_overlays_the_defaults():
    big, _, defaults = Policy.parse(LAYERED).profiles
    assert (defaults.machines.deny, big.machines.deny) == (("e2", "n1"), ("c2",))
    assert (defaults.limits.retry_usd_per_run, big.limits.retry_usd_per_run) == (5, None)
    assert big.limits.memory_mib == 65_536
    assert big.causes == {**Profile().causes, Cause.OUT_OF_MEMORY: CausePolicy(7, factor=3)}
    assert big.rules == (Rule(Cause.TIMEOUT, (9,)),)
    assert big.rules[0].cause is Cause.TIMEOUT
    assert all(isinstance(cause, Cause) for cause in big.causes)


@pytest.mark.parametrize(
    ("labels", "name"),
    [({"step": "align", "size": "big", "a": "b"}, "big"), ({"step": "align"}, "align"), ({"size": "big"}, "default")],
)
def test_the_first_matching_profile_is_used(labels, name):
    assert Policy.parse(LAYERED).profile_for(labels).name == name


@pytest.mark.parametrize("value", ["1", "010", "1_000", "true", "no", "null", "2026-01-31", ""])
def test_unquoted_label_values_match_as_text(value):
    policy = Policy.parse(f"profiles:\n- name: p\n  match:\n    labels:\n      on: {value}\n")
    assert policy.profile_for({"on": value}).name == "p"
    assert policy.profile_for({}).name == "default"


def test_json_with_tabs_a_bom_and_crlf():
    site = {"name": "a", "region": "us-east5", "zones": "us-east5-a", "usual_wait": "1h", "patience": None}
    text = "\ufeff" + json.dumps({"mode": "observe", "sites": [site]}, indent="\t").replace("\n", "\r\n")
    assert Policy.parse(text) == Policy(
        mode="observe", sites=(Site("a", "us-east5", ("us-east5-a",), 3600),), text=text
    )


def test_anchors_and_merges():
    text = "sites:\n- &a {name: a, region: us-east5, usual_wait: 1h}\n- {name: b, <<: *a}"
    assert Policy.parse(text).sites[1] == Site("b", "us-east5", usual_wait_s=3600)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("L4", "nvidia-l4"),
        ("a100", "nvidia-tesla-a100"),
        ("A100 40GB", "nvidia-tesla-a100"),
        ("A100-80GB", "nvidia-a100-80gb"),
        ("H100", "nvidia-h100-80gb"),
        ("NVIDIA Tesla T4", "nvidia-tesla-t4"),
        ("nvidia-h100-mega-80gb", "nvidia-h100-mega-80gb"),
    ],
)
def test_a_gpu_model_is_kept_under_compute_engines_name(written, name):
    assert Policy.parse(f"defaults: {{machines: {{gpus: {written}}}}}").profiles[0].machines.gpus == (name,)
    assert parse_step({"gpu_type": written}) == Step(gpu_type=name)


def test_registries_are_hosts_in_lower_case():
    assert Policy.parse("registries: [Images.example.org:5000]").registries == ("images.example.org:5000",)


def test_a_comment_in_a_json_file_is_refused_at_its_own_line():
    with pytest.raises(BadInput, match=r"p\.json, line 2: not valid JSON"):
        Policy.parse('{\n// why\n"mode": "act"}', "p.json")


def test_a_policy_is_a_value():
    policy = Policy.parse(LAYERED)
    assert {policy, copy.deepcopy(policy), Policy.parse(policy.text)} == {policy}
    with pytest.raises(AttributeError):
        policy.mode = "observe"


MISTAKES = {
    "defaults:\n  limits:\n    memroy: 1g": "line 3: defaults.limits.memroy: unknown key: did you mean memory?",
    '{\n\t"mode": "act",\n\t"sties": []\n}': "line 3: sties: unknown key: did you mean sites?",
    "mode: act\nmode: observe": "line 2: the key 'mode' is repeated",
    '{"mode": "act",\n"mode": "observe"}': "line 2: the key 'mode' is repeated",
    '{"mode": "act"\n"sites": []}': "line 2: not valid JSON",
    "defaults:\n\tpatience: 1h": "line 2: not valid YAML",
    "mode: act\n---\nmode: observe": "line 3: a policy is one document",
    "- a": "line 1: expected keys with values, not a list",
    "patience: 1h": "move it under `defaults:`",
    "registries: https://images.example.org": "with no scheme or path",
    "defaults: {machines: {gpus: [L5]}}": "gpus[0]: 'L5' is not a GPU model",
    "defaults: {learn: {shrink: cpu}}": "did you mean cpus?",
    "sites: {name: a, region: us-east5, zones: us-west1-a}": "us-west1-a is not in us-east5",
    "profiles:\n- name: a\n  match:\n    labels:": "line 4: profiles[0].match.labels: expected keys with values",
    "defaults: {causes: {timeout: {steps: {spot: no, memory: }}}}": "memory: it has no value",
    "mode: obsrve": "did you mean observe?",
    "mode:": "mode: it has no value",
    "future: 1\nversion: 2": "line 2: version: version 2 is newer than this rebatch",
    "version: one": "is not a version: write 1",
    "defaults: {patience: 30}": "patience: 30 has no unit",
    "defaults: {patience: 0s}": "write at least 1s",
    "defaults: {patience: [1h]}": "expected one value, not a list",
    "defaults: {hurry_after: 90}": "write a number from 0 to 1",
    "defaults: {limits: {retry_usd_per_run: .nan}}": "write a number",
    "defaults: {limits: {attempts_per_task: 0}}": "write a whole number from 1",
    "defaults: {breaker: {enabled: maybe}}": "write true or false",
    "defaults: {causes: {out_of_memmory: {}}}": "did you mean out_of_memory?",
    "defaults: {causes: {timeout: {retries: true}}}": "write a whole number",
    "defaults: {causes: {timeout: {factor: 1}}}": "write a number above 1",
    "defaults: {causes: {preempted: {factor: 2}}}": "does nothing for preempted",
    "defaults: {causes: {timeout: {on_demand_after: 2}}}": "move it to preempted",
    "defaults: {causes: {quota: {steps: []}}}": "waiting or moving",
    "defaults: {causes: {timeout: {steps: [{}]}}}": "steps[0]: this step changes nothing",
    "defaults: {causes: {timeout: {steps: [{machine_type: n2-standrd-4}]}}}": "did you mean n2-standard-4?",
    "defaults: {machines: {deny: n2-highmem-8}}": "line 1: defaults.machines.deny: 'n2-highmem-8' is a machine type",
    "defaults:\n  machines:\n    deny:\n    - e2\n    - zz": "line 5: defaults.machines.deny[1]: 'zz' is not a machine",
    "defaults: {machines: {min_cpu_platform: Cascade Lake}}": "did you mean Intel Cascade Lake?",
    "defaults: {rules: [{log: '(?=x)', cause: timeout}]}": "not an RE2 pattern",
    "defaults: {rules: [{log: 'oom|', cause: timeout}]}": "matches even an empty log",
    "defaults: {rules: [{cause: timeout}]}": "add exit_codes or log",
    "defaults: {rules: [{exit_codes: 1}]}": "`cause` is missing",
    "defaults: {rules: [{exit_codes: 1, cause: quota}]}": "'quota' is not a choice here",
    "defaults: {outputs: {paths: /mnt/out}}": "write gs://bucket/name",
    "defaults: {outputs: {paths: 'gs://*/x'}}": "write gs://bucket/name",
    "defaults: {outputs: {paths: 'gs://b/dir/'}}": "names folders",
    "defaults: {outputs: {paths: 'gs://b/**.txt'}}": "names folders",
    "defaults: {outputs: {paths: 'gs://b/{idx}'}}": "unknown placeholder",
    "defaults: {outputs: {paths: 'gs://b/$SAMPLE'}}": "unknown placeholder",
    "defaults: {outputs: {paths: 'gs://b/x gs://b/y'}}": "holds white space",
    "sites:\n- {name: a, region: us-east5}\n- {name: a, region: us-east4}": "line 3: sites[1].name: 'a' is used twice",
    "sites: [{name: a, region: us-east5-a}]": "write a region like us-central1",
    "sites: [{name: a, region: europe-west1, zones: [europe-west10-a]}]": "europe-west10-a is not in europe-west1",
    "profiles: [{name: a, match: {}}, {name: a, match: {}}]": "profiles[1].name: 'a' is used twice",
    "profiles: [{name: default, match: {}}]": "choose another",
    "profiles: [{name: a}]": "`match` is missing",
    "profiles: [{name: a, match: {labels: {step: Align}}}]": "no job can have this label",
    '"\\e[31m": 1': "'\\x1b[31m': unknown key",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_names_its_place_and_fix(text, capfd):
    with pytest.raises(BadInput, match=r"^p\.yaml, line \d+: ") as refusal:
        Policy.parse(text, "p.yaml")
    assert MISTAKES[text] in str(refusal.value)
    assert capfd.readouterr().err == ""


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, len(LAYERED)), st.integers(0, 12), st.text("{}[]:,-*&!?|'\"\n\t ~0a\\\0é", max_size=4))
def test_a_damaged_policy_is_read_or_refused_with_its_line(start, length, damage):
    try:
        assert Policy.parse(LAYERED[:start] + damage + LAYERED[start + length :]).profiles[-1].name == "default"
    except BadInput as refusal:
        assert str(refusal).startswith("policy, line ")


def test_a_step_from_a_command():
    written = {"cpus": 0.5, "memory": "1.5g", "boot_disk": "150GB", "time_limit": "2h", "gpus": 0, "spot": False}
    assert parse_step({**written, "machine_type": "n2-highmem-8"}) == Step(
        "n2-highmem-8", 500, 1536, 150, 7200, 0, False
    )
    assert parse_step({"memory": None}) == Step()


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"memory": 64}, "memory: 64 has no unit"),
        ({"cpu": 2}, "did you mean cpus"),
        ({"cpus": float("inf")}, "a number"),
    ],
)
def test_a_bad_step(written, message):
    with pytest.raises(BadInput, match=message):
        parse_step(written)


def test_the_built_in_policy_imports_no_parser():
    code = "import sys, rebatch.core.policy as p; p.Policy.parse(''); print({'yaml', 're2'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


OVERLAPPING = [
    "{name: align, match: {labels: {step: align}}, wave: 1m, limits: {attempts_per_task: 20, retry_usd_per_run: null}}",
    "{name: team, match: {labels: {team: a}}, wave: 2m, limits: {memory: 8GiB, retry_usd_per_run: 7}}",
]


@pytest.mark.parametrize(("order", "name", "wave_s"), [(1, "align", 60), (-1, "team", 120)])
def test_of_several_profiles_the_tightest_stated_limit_applies(order, name, wave_s):
    policy = Policy.parse(
        f"defaults: {{limits: {{retry_usd_per_run: 5}}}}\nprofiles: [{', '.join(OVERLAPPING[::order])}]"
    )
    both = policy.profile_for({"step": "align", "team": "a"})
    assert (both.limits.memory_mib, both.limits.attempts_per_task, both.limits.retry_usd_per_run) == (8192, 20, 7)
    assert (both.name, both.wave_s) == (name, wave_s)
    assert policy.profile_for({"step": "align"}).limits.retry_usd_per_run is None


def test_a_profile_that_forbids_on_demand_vms_does_so_whichever_matches_first():
    profiles = "{name: a, match: {labels: {a: x}}}, {name: b, match: {labels: {b: x}}, machines: {on_demand: false}}"
    policy = Policy.parse(f"profiles: [{profiles}]")
    assert not policy.profile_for({"a": "x", "b": "x"}).machines.on_demand
    assert policy.profile_for({"a": "x"}).machines.on_demand
