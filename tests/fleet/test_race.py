"""A sample of `scripts/fleet`."""

from harness.fleet import prove


def test_a_fleet_under_faults_sends_nothing_twice(fleet):
    counts = prove(fleet, 100, 0.1)
    assert counts["sent once"] + counts["never sent, and held as unknown"] == 100
    assert counts["sent once"] > 80 and counts["lose_acknowledgement"]
