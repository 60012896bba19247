from tests.world import HOUR, job


def test_a_runs_own_settings_are_shown_as_text(world, operator):
    world.submit(job(variables={"REBATCH_SETTINGS": "<b>: 1"}))
    world.wait(HOUR, sweep_every=HOUR)
    page = operator.get("/runs/work").text
    assert "<code>&lt;b&gt;: 1</code>" in page and "unknown key" in page and "<b>: 1" not in page
