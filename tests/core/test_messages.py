import json

import pytest

from rebatch.core.protocol.hints import parse_push


def published_at(written):
    return parse_push(json.dumps({"message": {"publishTime": written}}).encode()).published_at


@pytest.mark.parametrize("written", ["1970-01-02T00:00:00Z", "1970-01-02T00:00:00", "1970-01-02T02:00:00+02:00"])
def test_a_publish_time_is_in_utc_unless_it_names_a_zone(written):
    assert published_at(written) == 86_400


@pytest.mark.parametrize("zone", ["", "Z", "+14:00", "-12:00"])
@pytest.mark.parametrize("written", ["0001-01-01T00:00:00", "9999-12-31T23:59:59"])
def test_a_publish_time_that_cannot_be_real_counts_as_missing(written, zone):
    assert published_at(written + zone) is None
