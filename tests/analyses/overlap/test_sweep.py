from helpers import MS, all_reduces, analyze


def test_a_role_waits_only_while_it_transfers_nothing_and_compute_hides_both(tmp_path):
    """Rank 0 waits from 0 to 8 ms on one communicator, and from 2 to 5 transfers on another."""
    compute = [(0, MS), (4 * MS, 6 * MS)]
    all_reduces(0, [(1, 0, 10 * MS), (2, 2 * MS, 5 * MS)], compute)
    all_reduces(1, [(2, 2 * MS, 5 * MS), (1, 8 * MS, 10 * MS)])
    row = analyze(tmp_path, dp_streams="21,22").ranks.iloc[0]
    parts = ("wait", "transfer", "exposed_wait", "exposed_transfer")
    assert [row[f"dp_{part}_ns"] / MS for part in parts] == [5, 5, 3, 4]
