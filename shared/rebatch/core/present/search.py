"""Which runs a list shows. Firestore allows one `array-contains` a query, so a run lists the searches it answers."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from rebatch.core.errors import BadInput
from rebatch.core.job.marks import without_our_labels
from rebatch.core.model.cohort import State
from rebatch.core.model.run import Run
from rebatch.core.model.verdict import Cause

RETRIED = "retried"


class Search(Struct, frozen=True, kw_only=True):
    state: State | None = None
    cause: Cause | None = None
    workload: str = ""
    labels: Mapping[str, str] = {}
    since: float | None = None
    """Runs with news since then."""
    met: bool = False
    """`cause` also finds the runs that got over it, and are stuck on another."""

    def facets(self, label: tuple[str, str] | None) -> list[str]:
        """A run that has the cause and this one of the labels has one of these. `covers` checks any other labels."""
        kinds = ("cause", "met") if self.cause and self.met else ("cause",)
        return [facet for kind in kinds if (facet := _facet(kind, self.cause, label))]

    def covers(self, labels: Mapping[str, str]) -> bool:
        return self.labels.items() <= labels.items()


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise BadInput(f"{pair[:80]!r} is not a label: write it as key=value, such as step=align")
        if labels.setdefault(key, value) != value:
            raise BadInput(f"the label {key[:80]} is given two values, and a run has only one: remove the other")
    return labels


def parse_label_key(text: str) -> str:
    key, equals, _ = text.strip().partition("=")
    if equals or not key:
        raise BadInput(f"{text[:80]!r} is not a label's key: give the key alone, such as team, and filter with --label")
    return key


def causes_of(run: Run) -> list[Cause]:
    """What its failed or held tasks ended on; if it has none, every cause that it has met."""
    stuck = {c.cause for c in run.cohorts if c.cause and c.state in (State.FAILED, State.HELD)}
    return sorted(stuck or run.failure_counts())


def facets_of(run: Run) -> list[str]:
    labels, causes = (None, *without_our_labels(run.labels).items()), causes_of(run)
    others = sorted(set(run.failure_counts()) - set(causes))
    facets = [_facet("cause", cause, label) for cause in (None, *causes) for label in labels]
    facets += [_facet("met", cause, label) for cause in others for label in labels]
    return facets[1:] + [RETRIED] * (len(run.attempts) > 1)


def _facet(kind: str, cause: Cause | None, label: tuple[str, str] | None) -> str:
    return " ".join([f"{kind}:{cause}"] * bool(cause) + ["label:" + "=".join(label or ())] * bool(label))
