import random
from bisect import bisect_left
from itertools import islice, takewhile

import pytest

from rebatch.core.diagnosis.output_listing import StoredObject
from rebatch.core.diagnosis.outputs import Expected, declared
from rebatch.core.errors import BadInput
from rebatch.core.job.view import Job
from rebatch.core.output_paths import Template
from rebatch.core.policy import Profile
from rebatch.core.policy.keys import Outputs

PLAIN = Profile(causes={})


def job_with(paths="", count=12, **variables):
    environment = {"variables": {"REBATCH_OUTPUTS": paths, **variables}}
    return {"taskGroups": [{"taskCount": str(count), "taskSpec": {"environment": environment}}]}


def job_of(paths, *samples):
    job = job_with(paths)
    job["taskGroups"][0]["taskEnvironments"] = [{"variables": {"S": sample}} for sample in samples]
    return job


class Bucket:
    """Holds names or whole objects, and counts what is listed."""

    def __init__(self, *objects):
        self.objects = sorted(StoredObject("b", each, 1, 100) if isinstance(each, str) else each for each in objects)
        self.calls, self.listed = [], 0

    def __call__(self, listing):
        start = bisect_left(self.objects, (listing.bucket, max(listing.prefix, listing.start)))
        after = (self.objects[at] for at in range(start, len(self.objects)))
        under = takewhile(lambda each: each.name.startswith(listing.prefix), after)
        shown = (each for each in under if listing.subfolders or "/" not in each.name.removeprefix(listing.prefix))
        page = list(islice(shown, listing.limit))
        self.calls.append(listing)
        self.listed += len(page)
        return page


def missing(job, indices, bucket, profile=PLAIN):
    return Expected(Job(job), profile, indices).missing(bucket, run_began=20, attempt_began=50)


def test_the_job_outranks_its_profile():
    profile = Profile(causes={}, outputs=Outputs(paths=("gs://b/p",)))
    assert declared(Job(job_with("gs://b/x\n gs://b/y")), profile) == ("gs://b/x", "gs://b/y")
    assert declared(Job({}), profile) == ("gs://b/p",)
    assert declared(Job({}), PLAIN) == ()


def test_each_task_and_runnable_may_declare_its_own():
    own = [{"variables": {"REBATCH_OUTPUTS": "gs://b/${S}", "S": "a"}}, {}]
    job = {"taskGroups": [{"taskEnvironments": own}]}
    assert declared(Job(job), PLAIN) == ("gs://b/${S}",)
    assert list(missing(job, [0, 1], Bucket())) == [0]
    runnable = {"environment": {"variables": {"REBATCH_OUTPUTS": "gs://b/${S}-${BATCH_TASK_COUNT}", "S": "r"}}}
    job["taskGroups"][0]["taskSpec"] = {"runnables": [runnable]}
    assert not missing(job, [0, 1], Bucket("r-2"))


@pytest.mark.parametrize(
    ("path", "names", "found"),
    [
        ("{index}.txt", ["1.txt", "10.txt.tmp"], {1}),
        ("${BATCH_TASK_INDEX}/*.bam", ["1/a.bam", "2/a.sam", "3/deep/a.bam"], {1}),
        ("{index}/*", ["1/", "2/a"], {2}),
        ("*/{index}.txt", ["x/11.txt"], {11}),
        ("{index}*", ["10.txt"], {10}),
        ("*{index}.txt", ["part-11.txt", "part-007.txt"], {7, 11}),
        ("*{index}*", ["a10b", "c11-1"], {10, 11}),
        ("*{index}*", ["3.mp4", "part-007"], {3, 7}),
        ("{index}*", ["100.txt", "12.txt"], set()),
        ("*{index}.txt", ["part-21.txt"], set()),
        ("a1{index}*", ["a110.txt"], {10}),
        ("*_{index}_*.gz", ["s_3_x.gz", "s_4_x"], {3}),
        ("a{index}x*x", ["a1x", "a2xx"], {2}),
        ("${ODD}/{index}", ["*{index}/1", "x2/2"], {1}),
        ("all-*", ["all-done"], set(range(12))),
    ],
)
def test_matching(path, names, found):
    job, bucket = job_with(f"gs://b/{path}", ODD="*{index}"), Bucket(*names)
    assert set(range(12)) - set(missing(job, range(12), bucket)) == found
    assert {index for index in range(12) if not missing(job, [index], bucket)} == found


@pytest.mark.parametrize(
    ("paths", "samples", "names", "found"),
    [
        ("${S}_*.cram", "S1 S1_2", ["S1_2_a.cram"], {1}),
        ("${S}_*.cram", "S1 S1_2", ["S1_2_a.cram", "S1_a.cram"], {0, 1}),
        ("${S}_*.cram", "S1 S1_2", ["S1_2.cram"], {0}),
        ("*${S}.bam", "liver old-liver", ["x-old-liver.bam"], {1}),
        ("*${S}*", "A AB B", ["xABx"], {1}),
        ("*${S}*", "N1 T1", ["T1_vs_N1"], {1}),
        ("*/${S}*", "a ab", ["x/ab"], {1}),
        ("${S}*", "a a ab", ["a1"], {0, 1}),
        ("${S}*", "a ab ab", ["ab"], {1, 2}),
        ("${S}.bam ${S}* *.bam", "a ab", ["a.bam", "ab.bam"], {0, 1}),
        ("${S}_* ${S}_*.cram", "S1 S1_2", ["S1_2_a.cram"], {1}),
        ("${S}_* *.long-ending", "S1 S1_2", ["S1_2_a.long-ending"], {1}),
    ],
)
def test_an_object_counts_for_the_task_that_it_matches_best(paths, samples, names, found):
    job = job_of(" ".join(f"gs://b/{path}" for path in paths.split()), *samples.split())
    tasks, bucket = range(len(samples.split())), Bucket(*names)
    assert set(tasks) - set(missing(job, tasks, bucket)) == found
    assert {index for index in tasks if not missing(job, [index], bucket)} == found


def test_a_look_at_a_few_tasks_does_not_expand_the_paths_of_all(monkeypatch):
    expansions, expand = [], Template.expand
    monkeypatch.setattr(Template, "expand", lambda *arguments: expansions.append(1) or expand(*arguments))
    bucket = Bucket(*(f"s{index}_x" for index in range(1000)))
    for job in job_with("gs://b/s{index}_*", 1000), job_of("gs://b/${S}_*", *(f"s{index}" for index in range(1000))):
        assert not any(missing(job, [index], bucket) for index in range(50))
    assert len(expansions) < 1500


def test_another_tasks_bad_path_is_no_fault_of_this_one():
    job = job_of("gs://b/${S}*", "a", "b")
    job["taskGroups"][0]["taskEnvironments"][1] = {}
    assert not missing(job, [0], Bucket("a1"))


def test_the_evidence_says_what_is_wrong():
    profile = Profile(causes={}, outputs=Outputs(min_size_bytes=10))
    files = {"a": (10, 50), "b": (9, 50), "c": (10, 49), "ef": (10, 50), "g": (9, 1)}
    bucket = Bucket(*(StoredObject("b", name, *facts) for name, facts in files.items()))
    found = missing(job_of("gs://b/${S}*", *"abcdeg", "ef"), range(6), bucket, profile)
    assert {index: verdict.evidence for index, verdict in found.items()} == {
        1: "exit code 0, but gs://b/b* is too small: under 10 bytes",
        2: "exit code 0, but gs://b/c* is there, but older than the attempt",
        3: "exit code 0, but gs://b/d* is absent",
        4: "exit code 0, but gs://b/e* is absent: what it matches is a better match for another task",
        5: "exit code 0, but gs://b/g* is too small: under 10 bytes",
    }
    assert [index for index, verdict in found.items() if verdict.hopeless] == [2]


@pytest.mark.parametrize(
    ("since", "times", "accepted_by"),
    [
        ("attempt", (50, 49), "run"),
        ("attempt", (20, 19), "ever"),
        ("run", (20, 19), "ever"),
        ("run", (20, 49), None),
        ("ever", (0, 19), None),
    ],
)
def test_old_outputs_name_the_value_that_accepts_them_all(since, times, accepted_by):
    profile = Profile(causes={}, outputs=Outputs(written_since=since))
    bucket = Bucket(*(StoredObject("b", name, 1, at) for name, at in zip("xy", times, strict=True)))
    verdicts = missing(job_with("gs://b/x gs://b/y"), [0], bucket, profile).values()
    assert [f"outputs.written_since to {accepted_by} " in each.fix for each in verdicts] == [True] * bool(accepted_by)


def test_an_absent_output_outweighs_an_old_one():
    (verdict,) = missing(job_with("gs://b/x gs://b/y"), [0], Bucket(StoredObject("b", "x", 1, 0))).values()
    assert (verdict.evidence, verdict.hopeless) == ("exit code 0, but gs://b/y is absent", False)


@pytest.mark.parametrize("path", ["${S}", "${S}*"])
@pytest.mark.parametrize(("tasks", "most_listed"), [(5, 5), (40, 700)])
def test_scattered_paths_cost_a_call_each_and_skip_what_lies_between(path, tasks, most_listed):
    samples = [f"{number:02}-out" for number in range(tasks)]
    bucket = Bucket(*samples, *(f"{number:02}-x{other}" for number in range(tasks) for other in range(1000)))
    assert not missing(job_of(f"gs://b/{path}", *samples), range(tasks), bucket)
    assert len(bucket.calls) <= tasks and bucket.listed <= most_listed


def test_a_wildcard_in_the_last_folder_lists_no_folder_below_it():
    bucket = Bucket("a-0.txt", *(f"other/{number}" for number in range(100)))
    assert not missing(job_with("gs://b/*-{index}.txt"), [0], bucket)
    assert bucket.listed == 1


@pytest.mark.parametrize("seed", range(20))
def test_listing_together_finds_what_listing_one_by_one_finds(seed):
    chance = random.Random(seed)
    words = ["".join(chance.choices("ab-", k=chance.randint(1, 5))) for _ in range(500)]
    job = job_of(chance.choice(["gs://b/${S}", "gs://b/${S}*b", "gs://b/${S}*/a gs://b/${S}"]), *words[:80])
    bucket = Bucket(*{word + chance.choice(["", "", "/a"]) for word in words[40:]})
    assert set(missing(job, range(80), bucket)) == {index for index in range(80) if missing(job, [index], bucket)}


@pytest.mark.parametrize("path", ["s_{index}_x", "s_{index}_*", "*_{index}_*"])
def test_a_large_array_takes_a_call_for_each_page(path):
    bucket = Bucket(*(f"s_{index}_x" for index in range(1, 20_000)))
    assert list(missing(job_with(f"gs://b/{path}", 20_000), range(20_000), bucket)) == [0]
    assert len(bucket.calls) <= 2 * 20 + 1


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("gs://b/${NOPE}", "environment.variables"),
        ("/mnt/out", "write gs://bucket/name"),
        ("gs://b*/x", "write gs://bucket/name"),
        ("gs://b/{idx}", "using only"),
        ("gs://b/$S", "using only"),
        ("gs://b/**", "using only"),
        ("gs://b/out/", "name a file"),
    ],
)
def test_a_bad_path_names_its_fix(path, complaint):
    with pytest.raises(BadInput, match=complaint):
        Expected(Job(job_with(path)), PLAIN, [0])
