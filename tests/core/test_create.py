"""The one loop that creates a first job."""

import pytest

from rebatch.cloud.errors import Denied
from rebatch.core.build.first_job import first_job
from rebatch.core.job.view import Job
from rebatch.core.policy import Policy, Profile
from rebatch.service.create import create_first_job
from tests.core.specs import LAB, spec

REQUEST_ID = "7d444840-9dc0-41d1-b245-5ffdce74fad2"
REJECTED = "machine type n2d-standard-2 is not available in any of the allowed zones"


def requests(job, *errors):
    """The machine type and the request id of each call, when the first calls meet these errors."""
    sent, errors = [], list(errors)

    def send(job, request_id):
        sent.append((job.shape.machine_type, request_id))
        if errors:
            raise errors.pop(0)

    create_first_job(first_job(Job(job), Profile(), LAB, region="us-central1"), Policy(), send, REQUEST_ID)
    return sent


def test_each_machine_has_a_request_id_of_its_own_which_a_repeat_uses_again():
    rejections = [Denied("Batch", 400, REJECTED)] * 2
    machines, ids = zip(*(sent := requests(spec(), *rejections)), strict=True)
    assert (len(set(machines)), len(set(ids)), ids[0]) == (3, 3, REQUEST_ID)
    assert requests(spec(), *rejections) == sent


@pytest.mark.parametrize(
    ("job", "error"),
    [
        (spec(policy={"machineType": "n2-standard-2"}), Denied("Batch", 400, REJECTED)),
        (spec(), Denied("Batch", 403, "no permission")),
    ],
    ids=["the user named the machine", "it is refused for another reason"],
)
def test_no_other_machine_is_tried_if(job, error):
    with pytest.raises(Denied):
        requests(job, error)
