import pytest

from rebatch.core.errors import BadInput
from rebatch.core.model.names import TaskNames


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("NA12878/L001", "na128", True),
        ("NA12878/L001", "78/l0", True),
        ("NA12878", "NA12879", False),
        ("a.c", "a.*", False),
        ("Smith,\n J", " smith, j ", True),
        ("Müller", "MÜLL", True),
        ("Mu\N{COMBINING DIAERESIS}ller", "müll", True),
        ("Müller", "mu", False),
        ("Straße", "STRASSE", True),
        ("ΟΔΥΣΣΕΥΣ", "οδυς", True),
        ("İzmir", "izmir", True),
        ("Iğdır", "IĞDIR", True),  # noqa: RUF001
        ("\N{FULLWIDTH LATIN CAPITAL LETTER S}1", "s1", True),
        ("試料7", "料", True),
    ],
)
def test_a_name_is_found_by_any_part_in_any_case(name, text, found):
    assert list(TaskNames(["0", name]).containing(text)) == [1] * found


def test_a_blank_search_is_refused():
    with pytest.raises(BadInput, match="part of it"):
        TaskNames(["a"]).containing(" ")
