"""Runs the fault campaigns, and prints their counts."""

import argparse
import gc
import multiprocessing
import os
import sys
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatch
from itertools import cycle, islice

from harness import disks
from harness.campaigns import Tally
from harness.jobs import FILE_SYSTEMS, JOBS


def timed(job, every):
    started, tally = time.monotonic(), Tally(every)
    try:
        job.run(tally)
    except Exception:  # one broken job must not cost the results of hours
        tally.failures.insert(0, f"the job broke off: {traceback.format_exc(limit=-3)}")
    return job, tally, time.monotonic() - started


def keep_to(processors):
    """A tracer and its processes take turns, which is much cheaper on one processor."""
    os.sched_setaffinity(0, {processors.get()})


def main():
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="CAMPAIGN/SCENARIO/VARIANT", default=["*"])
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth step")
    parser.add_argument("--workers", type=int, default=2 * len(os.sched_getaffinity(0)))
    parser.add_argument("--first", action="store_true", help="stop at the first failure")
    options = parser.parse_args()
    os.umask(0o022)
    gc.freeze()  # or each forked process copies every page that a collection touches
    jobs = [job for job in JOBS if any(fnmatch(str(job), each) for each in options.patterns)]
    for kind in FILE_SYSTEMS:
        if any(job.file_system == kind for job in jobs) and not disks.available(kind):
            print(f"Not run: {kind}, which needs root, loop devices and mkfs.{kind}.")
            jobs = [job for job in jobs if job.file_system != kind]
    if not jobs:
        parser.error("no job can run")
    if options.first:
        return not all(job.run(Tally(options.every, stop_at_failure=True)) for job in jobs)
    totals = defaultdict(Counter)
    forking = multiprocessing.get_context("fork")
    processors = forking.SimpleQueue()
    for processor in islice(cycle(os.sched_getaffinity(0)), options.workers):
        processors.put(processor)
    with ProcessPoolExecutor(options.workers, forking, keep_to, (processors,)) as pool:
        for done in as_completed([pool.submit(timed, job, options.every) for job in jobs]):
            job, tally, seconds = done.result()
            totals[job.campaign] += tally.outcomes + Counter(FAILED=len(tally.failures))
            print(f"{job}: {dict(tally.outcomes)}, {len(tally.failures)} failed, {seconds:.0f} s")
            for failure in tally.failures[:3]:
                print(f"    {failure:.900}")
            sys.stdout.flush()
    for campaign, outcomes in sorted(totals.items()):
        print(f"{campaign:<12}{outcomes.total():>8,} trials  {dict(sorted(outcomes.items()))}")
    return any(outcomes["FAILED"] for outcomes in totals.values())


if __name__ == "__main__":
    sys.exit(main())
