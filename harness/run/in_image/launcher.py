"""Process 1 of a cell's container. It runs under Debian's Python, not the environment's.

Standard output carries all that the scenario prints. Standard error carries one line of JSON
about how it ended, and then a tar archive of its output folder.
"""

import ctypes
import glob
import itertools
import json
import os
import signal
import sys
import time

PR_SET_DUMPABLE = 4
PROBE_SECONDS = 900
MAX_OUTPUT_FILES = 20_000  # the host refuses more
WORK, OUTPUT, RECORDS = "/work", "/output", "/records"
HOME, UPLOADS, ENVIRONMENT = "/home/scenario", "/harness", "/opt/env"
# Debian's own tools, such as gdb, may use Debian's Python. The scenario's code may not.
SYSTEM_PYTHON_GUARD = """
import sys
program = (getattr(sys, "argv", None) or [""])[0]
if sys.prefix == "/usr" and program and (not program.startswith("/usr/") or "/pip" in program):
    with open("/records/refused", "w") as file:
        file.write(
            "it ran the image's /usr/bin/python3, which is not the environment's Python: "
            "use `python`, or `#!/usr/bin/env python` in a script"
        )
"""


def prepare(job):
    copy_attachments(job["links"])
    restore_locale()
    if f"{ENVIRONMENT}/bin" not in os.environ.get("PATH", "").split(":"):
        prepend("PATH", f"{ENVIRONMENT}/bin")  # or `python3` would be Debian's
    fill_user_site()
    guard_system_python()
    # Without time zone files, the C library takes any `TZ` for UTC.
    if not os.path.isdir("/usr/share/zoneinfo"):
        os.environ.setdefault("TZDIR", f"{ENVIRONMENT}/share/zoneinfo")
    for name, (value, separator) in job["prepend"].items():
        prepend(name, value, separator)
    # A login shell, as in `bash -lc`, reads /etc/profile, which resets PATH.
    path = os.environ["PATH"].replace("'", "'\\''")
    write(f"{HOME}/.profile", f"export PATH='{path}'\n")
    os.chdir(WORK)


def copy_attachments(links):
    for parent, _, names in [*os.walk(f"{UPLOADS}/work"), *os.walk(f"{UPLOADS}/input")]:
        folder = parent[len(UPLOADS) :]
        os.makedirs(folder, exist_ok=True)
        for name in names:
            copy(os.path.join(parent, name), os.path.join(folder, name))
    for target, source in links.items():
        path = os.path.join(WORK, target)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(source, path)


def restore_locale():
    """Undo the LC_CTYPE that this Python sets under `LANG=C`. It would hide encoding bugs."""
    os.environ.pop("LC_CTYPE", None)
    with open("/proc/self/environ", "rb") as file:
        for entry in file.read().split(b"\0"):
            name, _, value = entry.partition(b"=")
            if name == b"LC_CTYPE":
                os.environb[name] = value


def fill_user_site():
    """Have every Python load the helpers' `.pth` files, and find pip.

    The user's site folder outlasts `PYTHONPATH=src python ...`, and stays out of a new venv.
    """
    python = os.path.realpath(f"{ENVIRONMENT}/bin/python")
    version = os.path.basename(python)[len("python") :]
    base = os.environ.setdefault("PYTHONUSERBASE", f"{HOME}/.local")
    site = f"{base}/lib/python{version}/site-packages"
    os.makedirs(site, exist_ok=True)
    for path in glob.glob(f"{UPLOADS}/helpers/*.pth"):
        copy(path, os.path.join(site, os.path.basename(path)))
    if not os.path.isdir(f"{ENVIRONMENT}/lib/python{version}/site-packages/pip"):
        write(f"{site}/pip.pth", f"{UPLOADS}/site\n")
        provide_pip_commands(python, version, f"{base}/bin")


def provide_pip_commands(python, version, folder):
    """Put a `pip` that acts on the environment ahead of Debian's."""
    search = f"{UPLOADS}/site${{PYTHONPATH:+:$PYTHONPATH}}"
    script = f'#!/bin/sh\nPYTHONPATH="{search}" exec {python} -m pip "$@"\n'
    for name in ("pip", "pip" + version[:1], "pip" + version):
        write(f"{folder}/{name}", script, 0o755)
    prepend("PATH", folder)


def guard_system_python():
    """Refuse a run that tests this Python by mistake, as `#!/usr/bin/python3` would."""
    version = "%d.%d" % sys.version_info[:2]
    site = f"{os.environ['PYTHONUSERBASE']}/lib/python{version}/site-packages"
    write(f"{site}/system-python.pth", f"import sys; exec({SYSTEM_PYTHON_GUARD!r}, {{}})\n")


def prepend(name, value, separator=":"):
    os.environ[name] = separator.join(filter(None, [value, os.environ.get(name)]))


def write(path, text, mode=0o644):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(os.fsencode(text))
    os.chmod(path, mode)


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
    ignored_by_python = [signal.SIGPIPE, signal.SIGXFSZ]
    child = os.posix_spawnp(
        command[0],
        command,
        os.environ,
        file_actions=redirect,
        setsigdef=ignored_by_python,
        setpgroup=0,  # signalling this process's group, number 1, would mean "every process"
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


def limits(writable):
    def is_full(folder):
        room = os.statvfs(folder)
        return room.f_bavail == 0 or room.f_favail == 0

    at_limit = [("memory/memory.failcnt", None), ("memory/memory.memsw.failcnt", None)]
    return {
        "full": [folder for folder in writable if is_full(folder)],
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


def output_paths(path, writable, above=()):
    """Yield the files and empty folders to send. Links are followed, so the host gets none."""
    real = os.path.realpath(path)
    if not os.path.exists(path):
        problem = "is a link to nothing"
    elif not any(is_within(real, root) for root in [*writable, f"{UPLOADS}/data"]):
        problem = "is a link into the image"
    elif any(is_within(folder, real) for folder in above):
        problem = "is a link to a folder that holds it"
    elif not os.access(path, os.R_OK):
        problem = "cannot be read"
    elif os.path.isfile(path):
        yield path
        return
    elif os.path.isdir(path):
        names = sorted(os.listdir(path))
        if above and not names:
            yield path
        for name in names:
            yield from output_paths(os.path.join(path, name), writable, (*above, real))
        return
    else:
        problem = "is a socket, a pipe or a device"
    os.write(1, os.fsencode(f"\nharness: {path} {problem}, and was not kept\n"))


def is_within(path, folder):
    return (path + "/").startswith(folder.rstrip("/") + "/")


def send_output(writable):
    paths = list(itertools.islice(output_paths(OUTPUT, writable), MAX_OUTPUT_FILES + 1))
    if paths:
        import tarfile

        with tarfile.open(fileobj=sys.stderr.buffer, mode="w|", dereference=True) as archive:
            for path in paths:
                archive.add(path, os.path.relpath(path, OUTPUT), recursive=False)


def main():
    with open(f"{UPLOADS}/job.json") as file:
        job = json.load(file)
    if sys.argv[1:] == ["shell"]:
        prepare(job)
        os.execvp("bash", ["bash"])
    report = {}
    try:
        prepare(job)
        # Without these, the scenario could write this process's report, or interrupt it.
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if job["probe"]:
            report.update(probe())
        if report.get("probe_passed", True):
            report.update(run(job["command"], job["timeout"], 1))
            report.update(limits(job["writable"]))
            records = read_records()
            report.update(refused=records.pop("refused", None), records=records)
    except OSError as error:
        report["not_started"] = str(error)
    print(json.dumps(report), file=sys.stderr, flush=True)
    send_output(job["writable"])


main()
