"""When scans begin."""

from types import SimpleNamespace

from guardian.daemon.controller import Scanner
from tests.support.doubles import ManualClock


def scanner_with(scan):
    """Returns a scanner, and the list of the jobs that it schedules, each with its delay."""
    jobs = []
    loops = SimpleNamespace(once=lambda delay, name, job: jobs.append((delay, job)))
    return Scanner(scan, loops, 60, ManualClock(), lambda: True), jobs


def test_requests_before_a_scan_share_it():
    scanner, jobs = scanner_with(lambda judged: (True, ()))
    scanner.request()
    scanner.request()
    jobs.pop()[1]()
    assert (jobs, scanner.results["complete"]) == ([], 1)


def test_a_request_during_a_scan_gets_another_after_it():
    def scan(judged):
        scanner.request()
        assert jobs == []
        return True, ()

    scanner, jobs = scanner_with(scan)
    scanner.request()
    jobs.pop()[1]()
    assert len(jobs) == 1


def test_a_scan_that_cannot_list_the_records_is_tried_again_later():
    scanner, jobs = scanner_with(lambda judged: (False, ()))
    scanner.request()
    jobs.pop()[1]()
    [(delay, _)] = jobs
    assert delay > 0
    assert scanner.is_failing


def test_a_scan_counts_as_done_while_it_still_takes_backups():
    def scan(judged):
        assert scanner.last_at is None
        judged()
        assert scanner.last_at is not None
        return True, ()

    scanner, jobs = scanner_with(scan)
    scanner.request()
    jobs.pop()[1]()
    assert scanner.results["complete"] == 1
