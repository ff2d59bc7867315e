import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cuda.gpus import Gpu
from harness.errors import Interrupted
from harness.pipeline.scheduler import Scheduler, jobs_that_fit

GIB = 1 << 30


def company(work):
    """Run each (name, context) at once, and return every set of names that was seen together."""
    present, seen = set(), []

    def visit(name, enter):
        with enter():
            present.add(name)
            time.sleep(0.01)
            seen.append(present.copy())
            present.remove(name)

    with ThreadPoolExecutor(len(work)) as pool:
        list(pool.map(visit, work, work.values()))
    return seen


@pytest.mark.parametrize(("cores", "gib", "jobs"), [(2, 24, 2), (64, 8, 4), (8, 1, 1)])
def test_jobs_fit_the_cores_and_the_memory(cores, gib, jobs):
    assert jobs_that_fit(cores, gib * GIB) == jobs


@pytest.mark.parametrize(("gib", "most"), [(1, 3), (4, 2), (100, 1)])
def test_cells_keep_within_the_jobs_and_the_memory(gib, most):
    scheduler = Scheduler(3, 8 * GIB, lambda: None)
    seen = company(dict.fromkeys(range(8), lambda: scheduler.cell(gib * GIB)))
    assert len(seen) == 8
    assert max(map(len, seen)) <= most


def test_a_timed_cell_has_no_company():
    scheduler = Scheduler(4, 8 * GIB, lambda: None)
    work = {n: scheduler.exclusive if n % 3 == 0 else scheduler.shared for n in range(12)}
    assert all(len(names) == 1 for names in company(work) if any(n % 3 == 0 for n in names))


def test_a_card_that_another_process_holds_is_not_handed_out():
    cards = [Gpu(str(index), secrets.token_hex(), "stand-in") for index in range(2)]
    hold = f"""
from harness.cuda.gpus import Card
from harness.pipeline.scheduler import Scheduler
with Scheduler(1, 1, print).gpus([{cards[0]!r}], 1):
    input("held\\n")
"""

    def give_up():
        raise Interrupted

    scheduler, pipe = Scheduler(2, GIB, give_up), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", hold], stdin=pipe, stdout=pipe) as other:
        other.stdout.readline()
        with scheduler.gpus(cards, 1) as taken:
            assert taken == [cards[1]]
        with pytest.raises(Interrupted), scheduler.gpus(cards, 2):
            pass
        other.communicate(b"\n")
    with scheduler.gpus(cards, 2) as taken:
        assert taken == cards
