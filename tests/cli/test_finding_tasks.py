"""`rebatch list --task` and `--group-by`."""

import pytest

from rebatch.core.model.sheet import Sheet
from rebatch.core.present.search import Search
from rebatch.emulators.batch import TaskEnd
from rebatch.service.client import listing
from tests.cli.on_call import ESCAPE, SHOWN, ended, rebatch, rebatch_json, said
from tests.core.specs import with_sheet
from tests.world import job


@pytest.fixture(autouse=True)
def several_queries(monkeypatch):
    monkeypatch.setattr(listing, "_RUNS_AT_ONCE", 2)


def samples(world, job_id, *names, failing=(), **labels):
    world.batch.script = lambda _, position: TaskEnd(3 if names[position] in failing else 0)
    sheet = Sheet(variables=("ROW_SAMPLE",), rows=[[name] for name in names], name_by=("ROW_SAMPLE",))
    world.submit(with_sheet(job(labels=labels), sheet), job_id)
    world.wait(600, sweep_every=300)


@pytest.fixture
def week(world):
    samples(world, "monday", "HG002", "NA12878", "NA12891", failing=["NA12878"], team="a", kit="x")
    samples(world, "tuesday", "HG003", team="a", kit="y")
    ended(world, "unnamed", 0)
    samples(world, "thursday", "HG004", "na12878", failing=["HG004"], team="b", kit="x")
    samples(world, "friday", "NA12878-b", team="a", kit="x")
    return world


def found(*args):
    return [run["job_id"] for run in rebatch_json("list", "--task", *args)["runs"]]


def all_pages(*args):
    pages = [rebatch_json("list", "--task", *args)]
    while pages[-1]["next"]:
        pages.append(rebatch_json("list", "--task", *args, "--after", pages[-1]["next"]))
    return [([run["job_id"] for run in page["runs"]], page["stopped_short"]) for page in pages]


def test_each_run_says_which_tasks_matched_and_their_own_states(week):
    page = rebatch_json("list", "--task", "Na128")

    assert [(run["state"], [tuple(t.values()) for t in run["matched"]["tasks"]]) for run in page["runs"]] == [
        ("succeeded", [(0, "NA12878-b", "succeeded")]),
        ("failed", [(1, "na12878", "succeeded")]),
        ("failed", [(1, "NA12878", "failed"), (2, "NA12891", "succeeded")]),
    ]
    assert (page["next"], page["searched"], page["stopped_short"]) == (None, 5, False)
    assert "thursday 1 na12878 succeeded failed" in said(rebatch("list", "--task", "Na128"))
    assert "No runs match." in rebatch("list", "--task", "nobody").stdout


def test_it_goes_with_the_other_filters_and_with_pages(week):
    assert found("na128", "--state", "failed") == ["thursday", "monday"]
    assert found("hg", "--label", "team=a", "--label", "kit=x") == ["monday"]
    assert all_pages("na128", "--limit", "1") == [(["friday"], False), (["thursday"], False), (["monday"], False)]


@pytest.mark.parametrize(("bound", "most"), [("MOST_SCANNED", 3), ("MOST_NAMES", 4)])
def test_a_search_that_stops_short_says_so_and_how_to_go_on(week, monkeypatch, bound, most):
    monkeypatch.setattr(listing, bound, most)
    assert all_pages("hg002") == [([], True), (["monday"], False)]
    result = rebatch("list", "--task", "hg002")
    assert result.stdout == "No match so far.\n" and "The search stopped after" in result.stderr
    assert found("hg002", "--after", result.stderr.split()[-1]) == ["monday"]


def test_of_many_matches_the_whole_name_and_the_failures_come_first_and_as_text(world):
    samples(world, "work", *(f"S1{n:03}" for n in range(150)), f"S1{ESCAPE}", "s1", failing=[f"S1{ESCAPE}"])
    (matched,) = (run["matched"] for run in rebatch_json("list", "--task", "S1")["runs"])
    assert (matched["indices"], matched["count"], len(matched["tasks"])) == ("0-151", 152, 100)
    assert [task["index"] for task in matched["tasks"][:3]] == [151, 150, 0]
    shown = said(rebatch("list", "--task", "S1"))
    assert f"S1{SHOWN} failed" in shown and "and 142 more 142 succeeded" in shown


def test_groups_add_up_all_the_runs_that_match(week):
    runs = rebatch_json("list")["runs"]

    groups = rebatch_json("list", "--group-by", "team", "--limit", "1")["groups"]

    assert [(group["value"], group["runs"]) for group in groups] == [("a", 3), ("b", 1), (None, 1)]
    for group in groups:
        members = [run for run in runs if run["labels"].get("team") == group["value"]]
        for key in ("cost_usd", "wasted_usd"):
            assert group[key] == pytest.approx(sum(run[key] for run in members))
    assert "(no team) 1 " in said(rebatch("list", "--group-by", "team"))
    narrowed = rebatch_json("list", "--group-by", "kit", "--label", "team=a", "--task", "hg")["groups"]
    assert [(group["value"], group["runs"]) for group in narrowed] == [("x", 1), ("y", 1)]
    assert rebatch_json("list", "--group-by", "team", "--state", "held") == {"groups": []}


def test_a_run_that_has_news_while_the_pages_are_read_is_not_missed(week):
    pages = week.deployment.lists.pages(Search(), 2)
    seen = next(pages)
    week.command({"action": "replay", "run": "monday"})
    seen += [run for page in pages for run in page]
    assert {run.job.id for run in seen} == {"monday", "tuesday", "unnamed", "thursday", "friday"}


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["--task", " "], "it is empty"),
        (["--task", "a", "--after", "2"], "start again from the first"),
        (["--group-by", "team=a"], "give the key alone"),
        (["--group-by", "team", "--after", "1.a"], "leave out --after"),
    ],
)
def test_bad_input_is_refused_with_the_fix(world, args, complaint):
    assert complaint in said(rebatch("list", *args, status=2))
