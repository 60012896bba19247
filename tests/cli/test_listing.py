import math
import re

import pytest

from rebatch.emulators.batch import Wait
from tests.cli.on_call import ended, mixed_array, on_a_terminal, rebatch, rebatch_json, said
from tests.world import MINUTE, job


def listed(*args):
    return [line["job_id"] for line in rebatch_json("list", *args)["runs"]]


def test_an_empty_list_says_so(world):
    assert rebatch("list").output == "No runs yet.\n"
    assert rebatch("list", "--state", "held").output == "No runs match.\n"
    assert rebatch_json("list") == {"runs": [], "next": None}


def test_filters_narrow_the_list_which_has_the_latest_news_first(world):
    world.now -= world.now % 86400
    ended(world, "bug", 1, labels={"step": "align", "batch": "a"})
    ended(world, "hungry", 137, labels={"step": "align", "batch": "b"})
    ended(world, "fine", 0, labels={"step": "call"}, task_spec={"runnables": [{"script": {"text": "other"}}]})

    assert listed() == ["fine", "hungry", "bug"]
    assert listed("--state", "failed") == ["hungry", "bug"]
    assert listed("--cause", "out_of_memory") == ["hungry"]
    assert listed("--label", "step=align", "--label", "batch=a") == ["bug"]
    assert listed("--label", "step=call", "--label", "batch=a") == []
    assert listed("--workload", world.run("fine").workload) == ["fine"]
    assert listed("--since", "2027-01-15T00:10") == ["fine", "hungry"]
    assert listed("--since", "2027-01-15T02:20+02:00") == ["fine"]
    assert listed("--since", "3650d") == ["fine", "hungry", "bug"]


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_pages_are_full_and_give_each_run_once_even_with_several_labels(world, limit):
    for number, kept in enumerate("yynynnyy"):
        ended(world, f"job-{number}", 0, labels={"all": "y", "kept": kept})
    pages, after = [], ""
    while after is not None:
        page = rebatch_json("list", "--label", "all=y", "--label", "kept=y", "--limit", str(limit), "--after", after)
        pages.append([line["job_id"] for line in page["runs"]])
        after = page["next"]

    wanted = ["job-7", "job-6", "job-3", "job-1", "job-0"]
    assert [page for page in pages if page] == [wanted[at : at + limit] for at in range(0, 5, limit)]


def test_a_line_gives_cause_cost_and_waste_and_the_page_says_how_to_go_on(world):
    ended(world, "older", 0)
    run = mixed_array(world)

    shown = said(rebatch("list", "--limit", "1"))

    assert re.search(rf"work failed 5/6 3 application \$0\.33 \$0\.12 \w+ ago {run}", shown)
    assert "These are 1 of 2." in shown
    assert listed("--after", shown.split()[-1]) == ["older"]


def test_a_long_job_id_stays_whole_on_a_narrow_terminal(world):
    ended(world, "align-sample-na12878-2027-01-15", 137)
    status, shown = on_a_terminal("list", columns=80)
    assert status == 0
    assert re.search("align-sample-na12878-2027-01-15 .*failed.* out_of_memory", shown)


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["--label", "step"], "write it as key=value"),
        (["--label", "a=1", "--label", "a=2"], "two values"),
        (["--since", "yesterday"], "or a time in UTC"),
        (["--since", "0001-01-01"], "check the year"),
        (["--workload", ""], "it is empty"),
        (["--cause", "oom"], "out_of_memory"),
        (["--after", "page-2"], "start again from the first"),
    ],
)
def test_a_bad_filter_is_refused_with_the_fix(world, args, complaint):
    assert complaint in said(rebatch("list", *args, status=2))


def test_the_total_adds_up_the_runs_that_are_listed(world):
    mixed_array(world, "one")
    mixed_array(world, "two")
    world.batch.queue = lambda _: Wait(math.inf)
    world.submit(job(), "new")
    world.wait(2 * MINUTE)

    page = rebatch_json("list")

    assert page["total"]["cost_usd"] == pytest.approx(2 * page["runs"][1]["cost_usd"])
    assert (page["total"]["estimated_runs"], page["total"]["runs_without_estimate"]) == (2, 1)
    assert rebatch("list").stdout.splitlines()[-1].startswith(f"Total: ${page['total']['cost_usd']:.2f}, ")
    assert "Total of this page: $0.33" in rebatch("list", "--limit", "2").stdout
