"""Install actionlint from conda-forge into the folder named on the command line."""

import asyncio
import sys

import rattler


async def install(prefix: str) -> None:
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["actionlint"], virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(install(sys.argv[1]))
