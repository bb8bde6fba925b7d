"""That it is current is tested with the other generated files, in tests/unit/api."""

import re

import pytest

from hack import REPOSITORY
from hack.chart.reference import values_reference
from hack.chart.schema import VALUES
from hack.kubectl import CHART

WRITTEN = (CHART / "values.yaml").read_text()


def test_every_value_that_a_template_reads_is_in_the_reference():
    templates = "".join(path.read_text() for path in (CHART / "templates").iterdir())
    read = set(re.findall(r"\.Values\.(\w+(?:\.\w+)*)", templates))
    listed = re.findall(r"^\| `([\w.]+)` \|", (REPOSITORY / "docs/reference/values.md").read_text(), re.MULTILINE)

    assert len(read) > 20
    assert {name for name in read if not any(f"{each}.".startswith(f"{name}.") for each in listed)} == set()


def test_a_row_has_the_type_the_default_and_the_comment():
    row = '| `quarantine.retest.timeout` | duration | `"1h"` | A test is given up once it has run for this long. |'

    assert row in values_reference(WRITTEN, VALUES).splitlines()


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("  maxReturns: 2\n", "", "quarantine.maxReturns is in only one"),
        ("replicas: 2\n", "replicas: 2\n# New.\nsurge: 1\n", "surge is in only one"),
        ("  # A helper pod may run for this long.\n", "", "helper.timeout has no comment"),
    ],
)
def test_an_incomplete_reference_is_not_generated(old, new, complaint):
    with pytest.raises(ValueError, match=complaint):
        values_reference(WRITTEN.replace(old, new), VALUES)
