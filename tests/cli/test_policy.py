import jsonschema
import pytest

from tests.cli.on_call import rebatch, rebatch_json, said

SLOW = "sites: [{name: hpc, region: us-east5, usual_wait: 14d}]"


def test_a_valid_policy(save, monkeypatch):
    monkeypatch.setenv("REBATCH_POLICY", save("p.yaml", "profiles: [{name: align, match: {labels: {step: align}}}]"))
    expected = {"mode": "act", "profiles": ["align", "default"], "sites": [], "warnings": []}
    assert rebatch_json("policy", "check", "--strict") == expected


def test_warnings_fail_only_a_strict_check(save):
    result = rebatch("policy", "check", save("p.yaml", SLOW))
    assert "valid, with 2 warnings" in result.stdout and "site hpc: no profile can use it" in result.stderr
    assert len(rebatch_json("policy", "check", "p.yaml", "--strict", status=1)["warnings"]) == 2


def test_an_error_names_the_file_the_line_and_the_fix(save):
    message = rebatch("policy", "check", save("p.yaml", "version: 1\ndefaults:\n  patiense: 1h\n"), status=2).stderr
    assert all(part in message for part in ("p.yaml", "line 3", "patience"))


def test_a_policy_that_passes_the_check_fits_the_sweeps_heartbeat(make_world, save):
    largest = "mode: act #".ljust(1_000_000, "x")
    assert "limit of 1,000,000 bytes" in said(rebatch("policy", "check", save("p.yaml", largest + "x"), status=2))
    rebatch("policy", "check", save("p.yaml", largest))
    world = make_world(largest)
    world.sweep()
    assert world.deployment.records.heartbeat().policy == largest


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("\n", 1, "it is empty"),
        ("defaults: {rules: [{cause: infrastructure, log: reset\xa0by\xa0peer}]}", 1, "has a no-break space"),
        ("```yaml\nmode: act\n```\n", 2, "belongs to a page of Markdown"),
    ],
)
def test_what_a_copy_or_an_export_leaves_is_named(save, text, status, message):
    assert message in said(rebatch("policy", "check", save("p.yaml", text), "--strict", status=status))


def test_the_schema_tells_a_good_policy_from_a_bad_one():
    schema = rebatch_json("policy", "schema")
    jsonschema.validate({"defaults": {"patience": "1h"}}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"defaults": {"patiense": "1h"}}, schema)
