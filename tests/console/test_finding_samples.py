"""The search box finds samples by name, beside runs by id."""

import re
from html import unescape

from rebatch.service.client import listing
from tests.continuing import samples


def results(page):
    """Each sample's link, name and state."""
    return re.findall(r'href="(/runs/[^"]*\?tasks=\d+)">([^<]*)</a></td>\s*<td><span class="state (\w+)', page.text)


def test_a_sample_is_found_across_runs_with_its_own_state(lab, operator):
    first = lab.submit([{"sample": "Liver-<1>", "input": "good"}, {"sample": "lung", "input": "bad"}])
    second = lab.submit([{"sample": "skin", "input": "good"}, {"sample": "LIVER-2", "input": "bad"}], "tuesday")
    assert results(operator.get("/find?name=+iVe")) == [
        (f"/runs/{second.id}?tasks=1", "LIVER-2", "failed"),
        (f"/runs/{first.id}?tasks=0", "Liver-&lt;1&gt;", "succeeded"),
    ]


def test_a_sample_with_a_jobs_name_hides_neither(lab, operator):
    lab.submit(samples(2), "s1")
    page = operator.get("/find?name=S1")
    assert [name for _, name, _ in results(page)] == ["S1"]
    assert "1 run, by id" in page.text


def test_many_matches_in_one_run_lead_to_its_page(lab, operator):
    run = lab.submit(samples(12))
    page = operator.get("/find?name=s")
    assert len(results(page)) == 10
    assert "And 2 more in monday" in page.text and f'href="/runs/{run.id}?tasks=0-11"' in page.text


def test_a_search_that_stops_short_says_so_and_can_go_on(lab, operator, monkeypatch):
    lab.submit([{"sample": "liver"}])
    lab.submit([{"sample": "lung"}], "tuesday")
    monkeypatch.setattr(listing, "MOST_SCANNED", 1)
    page = operator.get("/find?name=liver")
    assert "stopped short, after 1 run" in operator.words(page) and not results(page)
    older = operator.get(unescape(re.search(r'rel="next" href="([^"]*)"', page.text)[1]))
    assert [name for _, name, _ in results(older)] == ["liver"]
    assert "stopped" not in older.text


def test_a_blank_search_says_what_to_type(operator):
    page = operator.get("/find?name=+")
    assert (page.status_code, "Type a sample's name" in operator.words(page)) == (400, True)
