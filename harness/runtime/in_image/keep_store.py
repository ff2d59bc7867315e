"""The only program that writes to the package store. It runs no code of any package.

Usage: keep_store.py REQUEST.json, on Python 3.8 or later. It prints lines of JSON: its progress,
and then its answer.
It exits with 3 if an installer failed, and otherwise fails only for a fault of the host.

    packages/KEY/          one wheel, one build from source, or one Python, laid out as a prefix
    environments/KEY/      hard links to the files of several packages
    environments/KEY.lock  touched at each use, and locked by whoever relies on it
    tmp/                   folders in the making, which are renamed into place once whole
    trash/                 folders that cleaning has taken out, and has yet to delete
"""

import fcntl
import fnmatch
import hashlib
import json
import os
import re
import resource
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from stand_ins import add_stand_ins

REQUEST = json.loads(Path(sys.argv[1]).read_text())
ROOT = Path(REQUEST["root"])
PACKAGES, ENVIRONMENTS, TMP = ROOT / "packages", ROOT / "environments", ROOT / "tmp"
TRASH = ROOT / "trash"
RECORD = ".store.json"
DOWNLOADS_AT_ONCE = 6
FILES_FOR_A_COMPILER = 100  # fewer are not worth another process
LEAST_GROWTH, USUAL_GROWTH = 2, 3  # of a download, once it is unpacked and compiled
# A package's own tests are seldom imported, and are often half of its source.
WORTH_COMPILING = re.compile(r"lib/(?!.*/tests/).*\.py")
OUR_BYTECODE_TIME = 946684800  # marks what the store compiled itself
CONDA_CUDA = re.compile(r"lib(cu(dart|blas|dnn|fft|pti|rand|solver|sparse)|n(ccl|pp|v)).*\.so.*")
# The two forms in which installers name the interpreter. The second is for long or odd paths.
SHEBANG = re.compile(
    rb"#!(/bin/sh\n'''exec' .* \"\$0\" \"\$@\"\n' '''|/.*/bin/python[\d.]*['\"]?)\n"
)


class Failed(Exception):
    """A tool failed. The argument is its output."""


class NeedsRoom(Exception):
    """A download would not fit. The argument is the answer to give."""


def say(**message):
    print(json.dumps(message), flush=True)


# Folders that are whole, and unchanged since they were made


def walk(folder):
    """Yield the relative path and directory entry of each file and symbolic link."""
    pending = [(folder, "")]
    while pending:
        path, prefix = pending.pop()
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append((entry.path, prefix + entry.name + "/"))
                elif prefix or entry.name != RECORD:
                    yield prefix + entry.name, entry


def survey(folder):
    """Return a digest of the metadata of a folder's files, and their total size."""
    listing, size = [], 0
    for name, entry in walk(folder):
        status = entry.stat(follow_symlinks=False)
        size += status.st_size
        if not is_added_by_python(entry.path, status):
            listing.append((name, status.st_size, status.st_mtime_ns, status.st_mode))
    return hashlib.sha256(json.dumps(sorted(listing)).encode()).hexdigest(), size


def is_added_by_python(path, status):
    """Return whether a file is bytecode that Python may have written on an import."""
    if "/__pycache__/" in path:
        return status.st_mtime != OUR_BYTECODE_TIME
    return path.endswith((".pyc", ".pyo")) and os.path.exists(path[:-1])  # Python 2's


def read_record(folder):
    try:
        return json.loads((folder / RECORD).read_text())
    except (OSError, ValueError):
        return {}


def is_intact(folder):
    stamp = read_record(folder).get("stamp")
    return stamp is not None and stamp == survey(folder)[0]


def publish(made, folder, **facts):
    """Move a finished folder into place, replacing any damaged one."""
    stamp, size = survey(made)
    (made / RECORD).write_text(json.dumps(dict(facts, stamp=stamp, size=size)))
    remove(folder)
    made.rename(folder)


def remove(folder):
    """Remove a folder. It is renamed first, so that a kill never leaves it half deleted."""
    if folder.exists():
        with scratch() as bin_:
            folder.rename(bin_ / "removed")


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(dir=TMP) as name:
        yield Path(name)


@contextmanager
def locked(path, mode=fcntl.LOCK_EX):
    """Hold a file lock for the block. The lock is released even if the process is killed."""
    with open(path, "a+") as file:
        fcntl.flock(file, mode)
        yield


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if done.returncode < 0:
        os.kill(os.getpid(), -done.returncode)  # a kill is the host's fault, and must look like one
    if done.returncode:
        raise Failed(done.stdout + done.stderr)
    return done.stdout


# Making packages


def add_packages(packages):
    """Install into the store those of `packages` that are missing or damaged."""
    lacking = {each["key"]: each for each in packages if not is_intact(PACKAGES / each["key"])}
    with ExitStack() as held, scratch() as work:
        todo = []
        for key in sorted(lacking):  # file locks taken in one order cannot deadlock
            held.enter_context(locked(PACKAGES / (key + ".lock")))
            if not is_intact(PACKAGES / key):  # another process may have made it meanwhile
                todo.append(lacking[key])
        todo.sort(key=lambda package: -package.get("size", 0))
        check_room(sum(package.get("size", 0) for package in todo))
        with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool, reporting(todo, work) as finished:
            list(pool.map(lambda each: finished.append(add_package(each, work)), todo))


def add_package(package, work):
    """Make one package and publish it at once, so that an interruption does not lose it."""
    folder = work / package["key"] / "prefix"
    folder.parent.mkdir()
    MAKERS[package["kind"]](package, folder)
    if package["kind"] in ("wheel", "built"):
        compile_bytecode(folder)
    if package["kind"] != "prefix" and not package.get("prefix"):  # else they are right already
        relocate_scripts(folder)
    set_modes(folder, package["kind"])
    publish(folder, PACKAGES / package["key"])
    shutil.rmtree(folder.parent)
    return package


def package_sizes():
    return {f.name: read_record(f).get("size", 0) for f in PACKAGES.iterdir() if f.is_dir()}


def check_room(download):
    """Raise `NeedsRoom` if a download would take the store past its size, or fill the disk."""
    if not download:
        return
    used, free = sum(package_sizes().values()), shutil.disk_usage(ROOT).free
    excess = USUAL_GROWTH * download - min(free, REQUEST["limit"] - used)
    # The limit gives way to what is in use. The disk does not.
    could_free = 0 if REQUEST["has_made_room"] else used
    if LEAST_GROWTH * download > free + could_free:
        raise NeedsRoom({"cannot_fit": LEAST_GROWTH * download, "free": free})
    if excess > 0 and not REQUEST["has_made_room"]:
        raise NeedsRoom({"shrink_to": max(0, used - excess)})


@contextmanager
def reporting(todo, work):
    """Print the progress as time goes. Yield a list, to which finished packages are to be added."""
    finished, has_ended = [], threading.Event()

    def report():
        unpacked = 0
        for parent, _, names in os.walk(work):
            for name in names:
                with suppress(OSError):  # files come and go
                    status = os.lstat(os.path.join(parent, name))
                    unpacked += status.st_size // max(status.st_nlink, 1)  # uv links its files
        sizes = [sum(each.get("size", 0) for each in group) for group in (finished, todo)]
        say(packages=[len(finished), len(todo)], sizes=sizes, unpacking=unpacked)

    def keep_reporting():
        while not has_ended.wait(2):
            report()

    reporter = threading.Thread(target=keep_reporting)
    report()
    reporter.start()
    try:
        yield finished
    finally:
        has_ended.set()
        reporter.join()


def copy_prefix(package, folder):
    shutil.copytree(package["path"], folder, symlinks=True)


def install_conda(package, folder):
    # Only a runtime without images needs these, and they are slow to load.
    import asyncio

    import rattler

    url = package["mirror"] or rattler.Channel("conda-forge").base_url
    records = []
    for subdir, file, sha256 in package["files"]:
        name, version, build = re.sub(r"\.(conda|tar\.bz2)$", "", file).rsplit("-", 2)
        about = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir)
        about.sha256 = bytes.fromhex(sha256)
        records.append(rattler.RepoDataRecord(about, file, f"{url}{subdir}/{file}", url))
    installing = rattler.install(
        records,
        folder,
        folder.parent / "conda-cache",
        show_progress=False,
        client=rattler.Client.default_client(),
        alternative_target_prefix=package["prefix"] or PACKAGES / package["key"],
    )
    try:
        asyncio.run(installing)
    except Exception as error:  # rattler's errors have no common base
        raise Failed(str(error)) from error


def install_wheel(package, folder):
    """Download one wheel, check its hash and unpack it."""
    install_listed(package, folder, package["requirement"], ["--require-hashes", *package["index"]])


def install_built(package, folder):
    """Unpack the wheels that a sandbox has built."""
    built, wheels = REQUEST["built"], Path(REQUEST["wheels"])
    lines = built["pins"] or [(wheels / name).as_uri() for name in built["wheels"]]
    install_listed(package, folder, "\n".join(lines), ["--no-index", "-f", wheels.as_uri()])


def install_listed(package, folder, requirements, options):
    listing = folder.with_suffix(".txt")
    listing.write_text(requirements)
    options = [*options, "--no-deps", "--only-binary", ":all:", "-r", listing]
    uv = [REQUEST["uv"], "pip", "install", "--no-config", "--cache-dir", folder.parent / "uv"]
    if package["kind"] == "cuda-tools":
        run([*uv, "--python", sys.executable, "--target", folder / "cuda-tools", *options])
        for libraries in [*folder.glob("*/nvidia/*/lib"), *folder.glob("*/nvidia/*/nvvm/lib64")]:
            shutil.rmtree(libraries)  # conda-forge's are the ones to load
    elif REQUEST["needs_pip"]:
        pip = [REQUEST["python"], "-m", "pip", "install", "--no-cache-dir", "--ignore-installed"]
        # An old pip ignores NETRC, and looks for the logins in its home.
        env = dict(os.environ, HOME=os.path.dirname(os.environ["NETRC"]))
        run([*pip, "--no-compile", "--prefix", folder, *options], cwd=folder.parent, env=env)
    else:
        run([*uv, "--python", REQUEST["python"], "--prefix", folder, *options])


MAKERS = {
    "prefix": copy_prefix,
    "conda": install_conda,
    "wheel": install_wheel,
    "cuda-tools": install_wheel,
    "built": install_built,
}


def compile_bytecode(folder):
    """Compile the Python files on every core, ignoring those that do not compile."""
    sources = [entry.path for name, entry in walk(folder) if WORTH_COMPILING.fullmatch(name)]
    workers = min(len(os.sched_getaffinity(0)), -(-len(sources) // FILES_FOR_A_COMPILER))
    command = [REQUEST["python"], "-E", "-S", "-B", "-m", "compileall", "-q", "-f", "-i", "-"]

    def compile_share(worker):
        listing = os.fsencode("\n".join(sources[worker::workers]))
        subprocess.run(command, input=listing, capture_output=True, cwd=folder.parent)

    with ThreadPoolExecutor(workers or 1) as pool:
        list(pool.map(compile_share, range(workers)))


def relocate_scripts(folder):
    """Rewrite the `#!` lines of console scripts to work in any environment."""
    for script in folder.glob("bin/*"):
        if script.is_symlink() or not script.is_file():
            continue
        with open(script, "rb") as file:
            first = SHEBANG.match(file.read(8192))
        if first:
            text = script.read_bytes()
            script.unlink()  # it may be a link into uv's cache
            script.write_bytes(b"#!%s\n%s" % (REQUEST["shebang"].encode(), text[first.end() :]))
            script.chmod(0o755)


def set_modes(folder, kind):
    """Give a wheel's files the permissions that pip would. conda's keep their own."""
    for name, entry in walk(folder):
        if name == ".lock":  # uv's
            os.unlink(entry.path)
        elif not entry.is_symlink():
            runs = entry.stat().st_mode & stat.S_IXUSR or entry.name == "ptxas"
            if kind not in ("conda", "prefix"):
                os.chmod(entry.path, 0o755 if runs else 0o644)
            # conda's bytecode may be stale, so Python is right to replace it.
            if "/__pycache__/" in name and kind != "conda":
                os.utime(entry.path, (OUR_BYTECODE_TIME, OUR_BYTECODE_TIME))


# Making environments


def files_of(packages):
    """Map each path that `packages` install to its stored file. Later packages win any clash."""
    files, from_conda = {}, {}
    for package in packages:
        folder = PACKAGES / package["key"]
        theirs = {name: entry.path for name, entry in walk(folder)}
        if package["kind"] in ("conda", "prefix"):
            from_conda = conda_modules(folder)
        elif from_conda:  # pip would first uninstall conda's package of the same name
            for distribution in distributions_in(theirs):
                for name in from_conda.pop(distribution, ()):
                    files.pop(name, None)
        files.update(theirs)
    if not REQUEST["omit"]:
        return files
    unwanted = re.compile("|".join(map(fnmatch.translate, REQUEST["omit"])))
    return {n: path for n, path in files.items() if not any(map(unwanted.match, n.split("/")))}


def distributions_in(names):
    pattern = re.compile(r"site-packages/([^/-]+)(-[^/]*)?\.(dist|egg)-info")
    found = (pattern.search(name) for name in names if "-info" in name)
    return {re.sub(r"[_.]+", "_", match[1]).lower() for match in found if match}


def conda_modules(prefix):
    """Map each conda-installed distribution to its files in site-packages."""
    found = {}
    for record in prefix.glob("conda-meta/*.json"):
        listed = json.loads(record.read_text())["files"]
        modules = [name for name in listed if "site-packages/" in name]
        found.update(dict.fromkeys(distributions_in(modules), modules))
    return found


def link_files(files, folder):
    for parent in sorted({os.path.dirname(name) for name in files}):
        # The Python's own symbolic links come later, so no wheel's file is written through one.
        os.makedirs(os.path.join(folder, parent), exist_ok=True)
    for name, source in files.items():
        target = os.path.join(folder, name)
        try:
            os.link(source, target, follow_symlinks=False)
        except FileExistsError:
            raise Failed(f"{name} is a file in one package and a folder in another.") from None
        except OSError:  # a file system with no hard links, or a file that has too many
            shutil.copy2(source, target, follow_symlinks=False)


def link_cuda(names, folder):
    """Link an environment's CUDA files into `folder/cuda`, laid out like /usr/local/cuda."""
    for part in ("bin", "include", "lib64", "nvvm/libdevice"):
        (folder / "cuda" / part).mkdir(parents=True)
    links = {}
    for name in sorted(names):
        base = os.path.basename(name)
        in_wheel = "/nvidia/" in name
        header = re.search(r"/nvidia/.*?/include/((?!__).*)", name)
        is_wheel_library = in_wheel and re.search(r"/lib/lib(?!OpenCL)[^/]*\.so", name)
        if is_wheel_library or (name == "lib/" + base and CONDA_CUDA.fullmatch(base)):
            links["cuda/lib64/" + base] = name
        elif fnmatch.fnmatch(base, "libdevice*.bc"):
            links["cuda/nvvm/libdevice/" + base] = name
        elif in_wheel and base == "ptxas":
            links["cuda/bin/ptxas"] = name
        elif header or fnmatch.fnmatch(name, "include/cudnn*.h"):
            links["cuda/include/" + (header[1] if header else base)] = name
    for link, name in list(links.items()):
        if link.startswith("cuda/lib64/"):
            links.setdefault(link.partition(".so")[0] + ".so", name)
    for link in links.keys() - set(names):
        (folder / link).parent.mkdir(parents=True, exist_ok=True)
        (folder / link).symlink_to(os.path.relpath(links[link], os.path.dirname(link)))


def environment(packages):
    """Return the folder of an environment with these packages, creating it if needed."""
    keys = [package["key"] for package in packages]
    cuda = [each["key"] for each in packages if each.get("has_cuda")], REQUEST["cuda_files"]
    content = json.dumps([keys, REQUEST["omit"], cuda, REQUEST["stand_ins"]])
    folder = ENVIRONMENTS / hashlib.sha256(content.encode()).hexdigest()[:32]
    with locked(folder.with_suffix(".making")):
        folder.with_suffix(".lock").touch()
        if is_intact(folder):
            return folder
        add_packages(packages)
        with scratch() as work:
            made, files = work / "environment", files_of(packages)
            made.mkdir()
            link_files(files, made)
            if REQUEST["cuda_files"] is not None:
                # An image links CUDA before it installs other wheels, which may be NVIDIA's too.
                link_cuda(files_of([each for each in packages if each.get("has_cuda")]), made)
                for name, text in REQUEST["cuda_files"].items():
                    (made / "cuda" / name).write_text(text)
            if REQUEST["stand_ins"]:
                add_stand_ins(made / REQUEST["site_packages"], REQUEST["stand_ins"])
            listing = [sys.executable, "-I", "-W", "ignore", REQUEST["inventory"]]
            inventory = json.loads(run([*listing, made, REQUEST["python"]]))
            publish(made, folder, packages=keys, inventory=inventory)
    return folder


def install():
    """Install the requested packages, stopping before the first that needs a source build."""
    packages, unbuilt = REQUEST["packages"], None
    interpreter = REQUEST["interpreter"]
    if interpreter["kind"] == "conda":  # its Python installs the others
        add_packages([interpreter])
    for position, package in enumerate(packages):
        if package["key"] == REQUEST.get("built", {}).get("key"):
            add_packages([package])
        elif package["kind"] == "built" and not is_intact(PACKAGES / package["key"]):
            packages, unbuilt = packages[:position], package["key"]
            break
    # A build needs a Python, even for packages that are to be laid beside another.
    is_bare = REQUEST["is_bare"] and not unbuilt
    folder = environment(packages if is_bare else [interpreter, *packages])
    record = read_record(folder)
    return dict(record, key=folder.name, unbuilt=unbuilt)


def install_patiently():
    """Install the requested packages, retrying if another process removes a folder midway."""
    for _ in range(2):
        with suppress(FileNotFoundError):
            return install()
    return install()


# Cleaning


def is_held(folder, claims):
    """Return whether an environment is in use. If not, lock it so that nobody starts to use it."""
    try:
        claims.enter_context(locked(folder.with_suffix(".lock"), fcntl.LOCK_EX | fcntl.LOCK_NB))
    except BlockingIOError:
        return True
    return folder.name in REQUEST["keep"]


def clean(claims):
    """Move the least recently used environments and any unused packages to the trash."""
    since, budget = REQUEST["unused_since"], REQUEST["max_bytes"]
    sizes = package_sizes()
    kept = {f: read_record(f).get("packages", []) for f in ENVIRONMENTS.iterdir() if f.is_dir()}
    free = [folder for folder in kept if not is_held(folder, claims)]
    used = {folder: folder.with_suffix(".lock").stat().st_mtime for folder in free}

    def needed():
        return set(REQUEST["keep_packages"]).union(*kept.values()) & sizes.keys()

    doomed = []
    for folder in sorted(free, key=used.get):
        is_old = since is not None and used[folder] < since
        is_over = budget is not None and sum(map(sizes.get, needed())) > budget
        if is_old or is_over or (since is None and budget is None):
            del kept[folder]
            doomed.append(folder)
    unneeded = [PACKAGES / key for key in sizes.keys() - needed()]
    leftovers = list(TMP.iterdir())
    kept_bytes = sum(map(sizes.get, needed()))
    freed_bytes = sum(sizes.values()) - kept_bytes + survey(TMP)[1]
    if not REQUEST["dry_run"]:
        for folder in doomed + unneeded + leftovers:
            folder.rename(TRASH / uuid.uuid4().hex)
            for suffix in (".lock", ".making"):
                with suppress(FileNotFoundError):
                    folder.with_suffix(suffix).unlink()
    removed = [folder.name for folder in doomed]
    return {"removed": removed, "freed_bytes": freed_bytes, "kept_bytes": kept_bytes}


def main():
    os.umask(0o022)
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # it takes a lock for each folder
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    is_cleaning = REQUEST["action"] == "clean"
    try:
        for folder in (PACKAGES, ENVIRONMENTS, TMP, TRASH):
            folder.mkdir(parents=True, exist_ok=True)
        mode = fcntl.LOCK_EX if is_cleaning else fcntl.LOCK_SH
        with locked(ROOT / "store.lock", mode), ExitStack() as claims:
            answer = clean(claims) if is_cleaning else install_patiently()
        # Deleting can take minutes, so it holds no lock.
        if is_cleaning and not REQUEST["dry_run"]:
            for folder in TRASH.iterdir():
                shutil.rmtree(folder, ignore_errors=True)  # another cleaner may be at it too
        say(**answer)
        status = 0
    except NeedsRoom as lack:
        say(**lack.args[0])
        status = 0
    except (Failed, OSError) as error:
        print(error, file=sys.stderr, flush=True)
        status = 3 if isinstance(error, Failed) else 2
    os._exit(status)  # skip the interpreter's shutdown, which races with rattler's threads


main()
