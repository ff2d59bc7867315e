"""Process 1 of a cell's container. It runs under Debian's Python, not the environment's.

Standard output carries all that the scenario prints. Standard error carries one line of JSON
about how it ended, and then a tar archive of its output folder.
"""

import ctypes
import json
import os
import signal
import sys
import time

PR_SET_DUMPABLE = 4
PROBE_SECONDS = 900
WORK, OUTPUT, RECORDS = "/work", "/output", "/records"


def prepare(job):
    for parent, _, names in [*os.walk("/harness/work"), *os.walk("/harness/input")]:
        folder = parent[len("/harness") :]
        os.makedirs(folder, exist_ok=True)
        for name in names:
            copy(os.path.join(parent, name), os.path.join(folder, name))
    for target, source in job["links"].items():
        path = os.path.join(WORK, target)
        if not os.path.lexists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(source, path)
    for name, (value, separator) in job["prepend"].items():
        os.environ[name] = separator.join(filter(None, [value, os.environ.get(name)]))
    os.chdir(WORK)


def copy(source, target):
    with open(source, "rb") as old, open(target, "wb") as new:
        while block := old.read(1 << 20):
            new.write(block)
    os.chmod(target, os.stat(source).st_mode)


def run(command, seconds, output):
    """Run it to its end, then kill and count whatever it left running."""
    expired = []

    def expire(*_):
        expired.append(True)
        kill_all()

    redirect = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
    began = time.monotonic()
    child = os.posix_spawnp(
        command[0], command, os.environ, file_actions=redirect, setsigdef=[signal.SIGPIPE]
    )
    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    ending = {"cpu_seconds": 0, "peak_memory_mb": 0}
    while True:
        try:
            pid, status, usage = os.wait4(-1, 0)
        except ChildProcessError:
            return ending
        ending["cpu_seconds"] += usage.ru_utime + usage.ru_stime
        ending["peak_memory_mb"] = max(ending["peak_memory_mb"], usage.ru_maxrss / 1024)
        if pid == child:
            signal.setitimer(signal.ITIMER_REAL, 0)
            ending["wall_seconds"] = time.monotonic() - began
            ending["status"] = os.WEXITSTATUS(status) or -os.WTERMSIG(status)
            ending["timed_out"] = bool(expired)
            kill_all()


def kill_all():
    try:
        os.kill(-1, signal.SIGKILL)
    except ProcessLookupError:
        pass


def counter(*places):
    """The sum of the cgroup counters that exist, each a file and the word before its number."""
    total = 0
    for path, word in places:
        try:
            with open("/sys/fs/cgroup/" + path) as file:
                words = file.read().split()
            total += int(words[words.index(word) + 1 if word else 0])
        except (OSError, ValueError):
            pass
    return total


def limits():
    def is_full(folder):
        room = os.statvfs(folder)
        return room.f_bavail == 0 or room.f_favail == 0

    at_limit = [("memory/memory.failcnt", None), ("memory/memory.memsw.failcnt", None)]
    return {
        "full": [
            folder
            for folder in (OUTPUT, WORK, RECORDS, "/tmp", "/home/scenario")
            if is_full(folder)
        ],
        "memory_kills": counter(
            ("memory.events", "oom_kill"), ("memory/memory.oom_control", "oom_kill")
        ),
        "at_memory_limit": bool(counter(("memory.events", "max"), *at_limit)),
        "at_process_limit": bool(counter(("pids.events", "max"), ("pids/pids.events", "max"))),
    }


def probe():
    with open("/tmp/probe.log", "w+b") as log:
        ending = run(["python", "/harness/probe.py"], PROBE_SECONDS, log.fileno())
        log.seek(max(0, log.tell() - 60000))
        text = log.read().decode(errors="replace")
    os.unlink("/tmp/probe.log")
    return {"probe_passed": ending["status"] == 0, "probe_output": text}


def read_records():
    """The text of each file that the harness's helpers wrote, by name."""
    records = {}
    for entry in os.scandir(RECORDS):
        if entry.is_file(follow_symlinks=False):
            with open(entry.path, encoding="utf-8", errors="replace") as file:
                records[entry.name] = file.read()
    return records


def send_output():
    """Regular files only: a link must not lead the host anywhere."""
    paths = [os.path.join(parent, name) for parent, _, names in os.walk(OUTPUT) for name in names]
    if paths:
        import tarfile

        with tarfile.open(fileobj=sys.stderr.buffer, mode="w|", dereference=True) as archive:
            for path in sorted(paths):
                if os.path.isfile(path) and not os.path.islink(path) and os.access(path, os.R_OK):
                    archive.add(path, os.path.relpath(path, OUTPUT))


def main():
    with open("/harness/job.json") as file:
        job = json.load(file)
    if sys.argv[1:] == ["shell"]:
        prepare(job)
        os.execvp("bash", ["bash"])
    # Without these, the scenario could write this process's report, or interrupt it.
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    report = {}
    try:
        prepare(job)
        if job["probe"]:
            report.update(probe())
        if report.get("probe_passed", True):
            report.update(run(job["command"], job["timeout"], 1))
            report.update(limits(), records=read_records())
    except OSError as error:
        report["not_started"] = str(error)
    print(json.dumps(report), file=sys.stderr, flush=True)
    send_output()


main()
