"""Holds the database against two witnesses: the logs of the workers, and what clients were told."""

import contextlib
import sqlite3
from collections import Counter

from tests.cli import whet
from tests.faults.fleet import Fleet
from tests.faults.jobs import Jobs
from tests.faults.process import Event

_TRIALS_BY_LEASE = """
    SELECT lease, (SELECT count(*) FROM trials WHERE round = rounds.id) FROM rounds
    UNION ALL
    SELECT lease, (SELECT count(*) FROM plan_trials WHERE round = plan_rounds.id) FROM plan_rounds
"""
# A job is charged for a schedule's first trial, unless that only confirms another point's record.
_NEW_TRIALS_BY_JOB = """
    SELECT job, count(*) FROM trials JOIN rounds ON rounds.id = round
    WHERE (is_incumbent OR NOT confirm) AND trials.id IN (
        SELECT min(trials.id) FROM trials JOIN rounds ON rounds.id = round GROUP BY point, schedule)
    GROUP BY job
"""
_FAILURES = """
    SELECT outcome, message FROM trials WHERE outcome != 'OK'
    UNION ALL
    SELECT outcome, message FROM plan_trials WHERE outcome NOT IN ('OK', 'SKIPPED')
"""


def _check_reports(database: sqlite3.Connection, reports: list[Event]) -> str:
    stored = Counter[int]()
    for lease, trials in database.execute(_TRIALS_BY_LEASE):
        stored[lease] += trials
    acknowledged = [report for report in reports if report["accepted"]]
    assert acknowledged, "no worker logged an acknowledgement"
    for report in reports:
        # A result may be refused because it is stored already, and only the answer was lost.
        allowed = {report["measured"]} if report["accepted"] else {report["measured"], 0}
        assert stored[report["lease"]] in allowed, f"{stored[report['lease']]} stored of {report}"
    return (
        f"{sum(report['measured'] for report in acknowledged)} trials in {len(acknowledged)} "
        "batches were acknowledged, and each is stored once.\n"
        f"Results refused as late or repeated: {len(reports) - len(acknowledged)}. "
        f"Stored, but the acknowledgement was lost: {len(stored) - len(acknowledged)}."
    )


def _check_jobs(database: sqlite3.Connection, jobs: list[Event]) -> str:
    ended = dict(database.execute("SELECT id, ended FROM jobs"))
    assert ended == {job["job"]: 1 for job in jobs}, f"the database has these jobs: {ended}"
    new_trials = dict(database.execute(_NEW_TRIALS_BY_JOB))
    for job in jobs:
        assert job["trials"] == new_trials[job["job"]], f"{new_trials[job['job']]} stored of {job}"
    return f"{len(jobs)} jobs were followed to their end, and count the trials that are stored."


def finish_and_audit(fleet: Fleet, jobs: Jobs) -> str:
    """Lets the jobs end and stops the fleet. Raises AssertionError, or says what it has checked."""
    ended = jobs.finish()
    fleet.stop()
    assert whet("db", "check", "--db", fleet.database)["ok"]
    with contextlib.closing(sqlite3.connect(fleet.database)) as database:
        failures = database.execute(_FAILURES).fetchall()
        assert not failures, f"sound candidates were blamed: {failures}"
        findings = [_check_jobs(database, ended), _check_reports(database, fleet.reports())]
    return "\n".join([*findings, "No candidate was blamed, and `whet db check` passes."])
