"""A sample of `scripts/fleet`."""

from harness.fleet import prove


def test_a_fleet_under_faults_sends_nothing_twice(fleet):
    counts = prove(fleet, 60, 0.1)
    assert counts["sent once"] + counts["never sent, and held as unknown"] == 60
    assert counts["sent once"] > 48 and counts["lose_acknowledgement"]
