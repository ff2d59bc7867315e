"""Running tasks side by side, each once those that it waits for have ended."""

import heapq
import queue
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    key: Hashable
    lane: str
    work: Callable[[], None]
    after: Iterable[Hashable] = ()


def run_tasks(tasks: Iterable[Task], width: Callable[[str], int]) -> Iterator[Hashable]:
    """Yield each task's key as it ends. At most `width(lane)` of a lane run at once.

    The threads are daemons, unlike an executor's, so that Ctrl-C need not wait for a build.
    """
    ordered = list(tasks)
    keys = {task.key for task in ordered}
    waits = [keys.intersection(task.after) for task in ordered]
    followers = defaultdict(list)
    ready: dict[str, list[int]] = {task.lane: [] for task in ordered}
    for position, task in enumerate(ordered):
        for key in waits[position]:
            followers[key].append(position)
        if not waits[position]:
            ready[task.lane].append(position)
    running: Counter[str] = Counter()
    ended: queue.SimpleQueue[Task | BaseException] = queue.SimpleQueue()
    for _ in ordered:
        for lane, positions in ready.items():
            while positions and running[lane] < width(lane):
                running[lane] += 1
                arguments = (ordered[heapq.heappop(positions)], ended)
                threading.Thread(target=_work, args=arguments, daemon=True).start()
        done = ended.get()
        if isinstance(done, BaseException):
            raise done
        running[done.lane] -= 1
        for position in followers[done.key]:
            waits[position].remove(done.key)
            if not waits[position]:
                heapq.heappush(ready[ordered[position].lane], position)
        yield done.key


def _work(task: Task, ended: queue.SimpleQueue[Task | BaseException]) -> None:
    try:
        task.work()
    except BaseException as error:
        ended.put(error)
    else:
        ended.put(task)
