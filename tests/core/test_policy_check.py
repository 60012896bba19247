import pytest

from rebatch.core.policy import Policy
from rebatch.core.present.policy_warnings import policy_warnings

QUICK = "{name: quick, region: us-east1, usual_wait: 10m}"
SLOW = "{name: slow, region: us-east5, usual_wait: 14d}"
MEMORY = "limits: {memory: 8GiB}", "limits: {memory: 64GiB}"


def profile(name, labels, settings=""):
    return f"{{name: {name}, match: {{labels: {{{labels}}}}}, {settings}}}"


def pair(broad, narrow, order=1):
    return f"profiles: [{', '.join([profile('p', 'a: b', broad), profile('q', 'a: b, c: d', narrow)][::order])}]"


def step(keys, retries=3):
    return f"defaults: {{causes: {{timeout: {{retries: {retries}, steps: [{{{keys}}}]}}}}}}"


def outputs(path):
    return f"defaults: {{outputs: {{paths: '{path}'}}}}"


CASES = {
    "built in": ("", []),
    "unusable site": (f"sites: [{QUICK}, {SLOW}]", ["site slow: no profile can use it"]),
    "one patient profile": (f"sites: [{QUICK}, {SLOW}]\nprofiles: {profile('p', 'a: b', 'patience: 14d')}", []),
    "a site's own patience": ("sites: {name: s, region: us-east5, usual_wait: 14d, patience: 30d}", []),
    "impatient": (f"sites: {QUICK}\nprofiles: {profile('p', 'a: b', 'patience: 1m')}", ["profile p: no site meets"]),
    "shadowed": (f"profiles: [{profile('p', 'a: b')}, {profile('q', 'a: b, c: d')}]", ["profile q: it is never used"]),
    "shadowed, with only limits": (pair("", "limits: {memory: 8GiB}"), []),
    "shadowed, but for its limits": (pair("", "limits: {memory: 8GiB}, wave: 1m"), ["q: only its limits are used"]),
    "a looser limit": (pair(*MEMORY), ["profile q: limits.memory is never used, as profile p has a tighter one"]),
    "a looser limit first": (pair(*MEMORY, order=-1), ["profile q: limits.memory is never used"]),
    "a tighter limit first": (pair(*MEMORY[::-1], order=-1), []),
    "narrow first": (f"profiles: [{profile('q', 'a: b, c: d')}, {profile('p', 'a: b')}]", []),
    "no family, said once": (
        f"defaults: {{machines: {{allow: e2}}}}\nprofiles: {profile('p', 'a: b')}",
        ["defaults: no machine is allowed"],
    ),
    "one family allowed": ("defaults: {machines: {allow: n2}}", []),
    "step above the limit": (step("memory: 1TiB"), ["steps[0] asks for 1 TiB, above the limit of 512 GiB"]),
    "machine above the limit": (step("machine_type: n2-highmem-128"), ["asks for 864 GiB, above the limit"]),
    "step on e2": (step("machine_type: e2-standard-4"), ["names e2-standard-4, which is not allowed"]),
    "step larger than its machine": (step("machine_type: n2-standard-4, cpus: 8"), ["more than the 4 vCPUs"]),
    "step past the budget": (step("time_limit: 2h", retries=0), ["steps[0] is never reached"]),
    "a budget above the attempts": (
        "defaults: {causes: {preempted: {retries: 100}}}",
        ["causes.preempted.retries is 100, but a task gets at most 11 retries: raise limits.attempts_per_task to 101"],
    ),
    "shrinking without measuring": ("defaults: {learn: {first_attempt: true, shrink: memory}}", ["set measure"]),
    "shrinking": ("defaults: {measure: true, learn: {first_attempt: true, shrink: memory}}", []),
    "a budget that just fits": ("defaults: {causes: {preempted: {retries: 11}}}", []),
    "moves are not attempts": ("defaults: {causes: {capacity: {retries: 100}}}", []),
    "built-in budgets under a low limit": ("defaults: {limits: {attempts_per_task: 2}}", []),
    "a profile lowers the limit": (
        f"{step('time_limit: 2h')}\nprofiles: {profile('p', 'a: b', 'limits: {attempts_per_task: 3}')}",
        ["profile p: causes.timeout.retries is 3"],
    ),
    "a step on forbidden VMs": (
        "defaults: {machines: {on_demand: false}, causes: {timeout: {steps: {spot: false}}}}",
        ["steps[0] asks for on-demand VMs"],
    ),
    "a variable for a bucket": (outputs("${OUT}/{index}*.txt"), []),
    "a variable in a bucket": (outputs("gs://${TEAM}-results/*"), []),
}


@pytest.mark.parametrize("case", CASES)
def test_warnings(case):
    text, expected = CASES[case]
    for warning, part in zip(policy_warnings(Policy.parse(text)), expected, strict=True):
        assert part in warning
