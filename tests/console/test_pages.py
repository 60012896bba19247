import json
import re
from html import unescape

import pytest
from google.api_core.exceptions import InternalServerError, PermissionDenied
from msgspec.structs import replace

from rebatch.cloud.ledger import Entry
from rebatch.cloud.records import Tally
from rebatch.console.chart import chart
from rebatch.core.model.reasons import Worded
from rebatch.core.model.verdict import Cause
from rebatch.emulators.batch import TaskEnd
from rebatch.service.lookup import find_run
from tests.console.seeding import copies, huge_array
from tests.world import DAY, HOUR, MINUTE, job, try_number


def listed(page):
    return set(re.findall(r'href="/runs/([\w-]+)"', page.text))


def link(page, pattern):
    return unescape(re.search(rf'{pattern}href="([^"]*)"', page.text)[1])


def test_an_empty_deployment_says_what_to_do(operator):
    words = operator.read("/")
    assert "The sweep has not run yet" in words
    assert "rebatch submit" in words


def test_the_first_page_tells_the_night(world, operator, fail_runs):
    hungry = fail_runs("hungry-1", "hungry-2")
    fail_runs("bug-1")
    world.batch.script = lambda batch_job, position: TaskEnd(50001 if try_number(batch_job) == 1 else 0, HOUR)
    world.submit(job(spot=True), "lucky")
    world.wait(3 * HOUR, sweep_every=HOUR)
    world.command({"action": "pause", "all": True, "reason": "bad image"})
    world.submit(job(spot=True), "stuck")
    world.wait(HOUR, sweep_every=HOUR)

    page = operator.get("/")
    words, workload = operator.words(page), world.run("lucky").workload
    assert "failed 3 runs in 24h held 1 run now active 0 runs now succeeded 1 run in 24h" in words
    assert f"recovered 1 task; retries cost ${world.run('lucky').attempt(2).cost_usd:.2f}" in words
    assert f"out of memory {workload} 2 task failures 2 given up" in words
    assert f"preempted {workload} 2 task failures 0 given up" in words
    assert "stuck All retries are paused" in words
    assert "bad image" in words
    assert "Swept 0s ago" in words
    assert listed(operator.get(link(page, 'class="alarm" '))) == set(hungry)

    world.now += 2 * DAY
    words = operator.read("/")
    assert "The sweep last ran 2d ago" in words
    assert "failed 0 runs in 24h held 1 run now" in words
    assert "failed 3 runs in 7d" in operator.read("/?since=7d")


def test_filters_live_in_the_address(world, operator, fail_runs):
    (old,) = fail_runs("old", labels={"step": "align", "lab": "a"})
    world.now += 2 * HOUR
    new, bug = fail_runs("new", "bug", labels={"step": "call", "lab": "a"})
    for query, expected in {
        "": {old, new, bug},
        "cause=out_of_memory": {old, new},
        "state=failed&since=1h": {new, bug},
        "label=lab=a&label=step=align": {old},
        "state=succeeded": set(),
        "workload=other": set(),
    }.items():
        assert listed(operator.get(f"/runs?{query}")) == expected, query
    assert listed(operator.get("/?cause=application")) == {bug}


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("state", "broken", "choose one of active, held"),
        ("cause", "gremlins", "choose one of preempted"),
        ("since", "yesterday", "write one like 30s"),
        ("label", "align", "key=value"),
        ("label", "a=1 a=2", "two values"),
        ("workload", "w" * 2000, "at most 300"),
    ],
)
def test_a_bad_filter_is_explained_and_kept(operator, name, value, advice):
    page = operator.get("/runs", params={name: value})
    assert page.status_code == 400
    assert advice in operator.words(page)
    assert f'value="{value}"' in page.text or f"<option selected>{value}" in page.text


def test_a_bad_cursor_leads_back_to_the_same_list(operator):
    page = operator.get("/runs?cause=timeout&after=nonsense")
    assert page.status_code == 400
    assert '<a href="/runs?cause=timeout">Go to the first page' in page.text


def test_with_ten_thousand_runs_a_page_reads_only_those_that_it_shows(world, operator, fail_runs, scaled):
    fail_runs("work")
    firestore, count = world.cloud.firestore, scaled(10_000, to=5000)
    copies(world, world.run(), count)

    def cost(path):
        requests = []
        firestore.faults.hook = lambda method, request: requests.append((method, request))
        page = operator.get(path)
        queries = [r.structured_query for method, r in requests if method == "RunQuery"]
        limits = [query.limit.value for query in queries if query.from_[0].collection_id == "runs"]
        assert all(limits), "a query for runs has no limit"
        return page, len(requests), sum(limits)

    page, calls, most_read = cost("/")
    assert f"failed {count + 1:,} runs" in operator.words(page)
    assert (calls, most_read, len(listed(page))) == (14, 20, 10)

    first, calls, most_read = cost("/runs?cause=out_of_memory")
    assert (calls, most_read, len(listed(first))) == (8, 50, 50)
    second, calls, most_read = cost(link(first, 'rel="next" '))
    assert (calls, most_read, len(listed(second) - listed(first))) == (8, 50, 50)

    assert cost("/runs/copy-900-uid")[1:] == (4, 0)
    page, calls, most_read = cost("/replay?scope=filter&state=failed")
    assert (calls, most_read) == (1, 0)
    assert f"covers {count + 1:,} runs" in operator.words(page)


def test_a_run_shows_its_attempts_evidence_changes_and_commands(world, operator, fail_runs):
    (run,) = fail_runs("work", variables={"API_KEY": "hunter2"})
    world.command({"action": "replay", "run": run, "memory": "16GiB", "reason": "bigger input", "by": "on-call"})
    world.wait(2 * MINUTE)
    world.command({"action": "cancel", "run": run})

    page = operator.get("/find?name=work")
    words = operator.words(page)
    assert re.search(r"Attempt 1 failed .* out of memory decision: give up .*137.* Attempt 2 succeeded", words)
    assert "memory 4 GiB → 16 GiB" in words
    assert re.search(r"Cancel refused .* Replay accepted .* on-call: bigger input", words)
    assert "/batch/jobsDetail/regions/us-central1/jobs/work/details?project=example-project" in page.text
    assert f"labels.job_uid%3D%22{run}%22" in page.text
    assert json.loads(unescape(re.search(r'<pre id="json"[^>]*>(.*?)</pre>', page.text, re.S)[1]))["run"] == run
    assert "hunter2" not in page.text
    assert "API_KEY" not in page.text


def test_only_the_actions_that_the_state_allows_are_enabled(world, operator, fail_runs):
    def enabled():
        return re.findall(r'<button class="\w*">(\w+)…', operator.get("/runs/work").text)

    fail_runs("work")
    assert enabled() == ["Replay"]
    world.command({"action": "replay", "run": "work", "memory": "16GiB"})
    assert enabled() == ["Cancel", "Pause"]
    world.command({"action": "pause", "run": "work"})
    assert enabled() == ["Cancel", "Pause", "Resume"]
    world.wait(2 * MINUTE)
    assert enabled() == []


def test_one_failure_in_a_hundred_thousand_tasks_is_two_clicks_away(world, operator, fail_runs):
    fail_runs("work")
    page = operator.get(f"/runs/{huge_array(world, world.run()).id}")
    assert page.text.count("?tasks=") < 410
    assert "failed 1 recovered 10,000 succeeded 89,999" in operator.words(page)
    for title in ("61000-61249: 1 failed, 249 succeeded", "61234: 1 failed"):
        page = operator.get(re.search(rf'href="([^"]*)" title="{title}"><svg class="mark failed"', page.text)[1])
        assert re.search(r'action="/replay".*?name="indices" value="([^"]*)"', page.text, re.S)[1] == "61234"


def test_two_indices_do_not_read_as_one_number(operator, fail_runs):
    fail_runs("work", tasks=3)
    assert "For tasks 0, 2" in operator.read("/runs/work?tasks=0,2")


@pytest.mark.parametrize(("tasks", "advice"), [("9-2", "runs backwards"), ("3", "indices end at 2"), ("x", "0-3,7")])
def test_bad_indices_are_explained_and_kept(operator, fail_runs, tasks, advice):
    fail_runs("work", tasks=3)
    page = operator.get(f"/runs/work?tasks={tasks}")
    assert page.status_code == 400
    assert advice in operator.words(page)
    assert f'value="{tasks}"' in page.text


def test_users_text_stays_text(world, operator, fail_runs):
    text = "\"'><img src=x>\x1b[31m\u202e"
    (run_id,) = fail_runs("work", tasks=2)
    world.command({"action": "cancel", "run": run_id, "reason": text, "by": text})
    world.command({"action": "pause", "all": True, "reason": text, "by": text})
    run, version = find_run(world.deployment, run_id)
    run.labels, run.workload = {"note": text}, text
    run.update(run.all_tasks, replace, ending=Worded(text))
    run.attempts[0].findings = tuple(
        replace(f, verdict=replace(f.verdict, evidence=text)) for f in run.attempts[0].findings
    )
    world.deployment.ledger.commit(Entry(run, version))

    typed = {"workload": text, "name": text, "reason": text, "memory": text, "names": text}
    pages = [operator.get(path) for path in ("/", "/runs", f"/runs/{run_id}")]
    pages += [operator.get(path, params=typed) for path in ("/runs", "/find", f"/replay?run={run_id}")]
    pages.append(operator.get(f"/runs/{run_id}", params={"names": text}))
    for page in pages:
        assert "&lt;img src=x&gt;\\x1b[31m\\u202e" in page.text, page.url
        assert not re.search("<img src=x|\x1b|\u202e", page.text), page.url


def test_an_unknown_run_is_said_to_be(operator):
    page = operator.get("/find?name=no/such")
    assert page.status_code == 404
    assert "No run is known as 'no/such'" in operator.words(page)


@pytest.mark.parametrize("path", ["/", "/runs", "/runs/work", "/replay?scope=filter"])
@pytest.mark.parametrize(
    ("error", "title"), [(InternalServerError, "cannot be reached"), (PermissionDenied, "refused")]
)
def test_a_service_that_fails_gives_a_page_that_says_so(world, operator, path, error, title):
    for method in ("RunQuery", "RunAggregationQuery", "BatchGetDocuments"):
        world.cloud.firestore.faults.fail(method, error("no"), times=100)
    page = operator.get(path)
    assert page.status_code == 503
    assert re.search(f"A service {title}.* Firestore", operator.words(page))


@pytest.mark.parametrize("period_s", [HOUR, 6 * HOUR, DAY, 7 * DAY])
def test_the_chart_holds_every_failure_within_its_frame(period_s):
    now = 1_800_000_123
    start = (now - period_s) // 300 * 300
    tallies = [Tally(at, Cause.PREEMPTED, "w", 7) for at in range(start, now + 600, 300)]
    drawn = chart([*tallies, Tally(start, Cause.TIMEOUT, "w", 1)], now - period_s, now)
    assert drawn.totals == [(Cause.PREEMPTED, 7 * len(tallies)), (Cause.TIMEOUT, 1)]
    assert sum(block.tasks for block in drawn.blocks) == 7 * len(tallies) + 1
    assert all(0 <= block.x <= 100 - drawn.bar_width and block.y >= -1 and block.height >= 1 for block in drawn.blocks)
