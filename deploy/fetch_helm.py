"""For the image's build stage: `fetch_helm.py VERSION PREFIX` installs Helm from conda-forge."""

import asyncio
import sys

import rattler


async def fetch(version: str, prefix: str) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [f"kubernetes-helm=={version}"], virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(*sys.argv[1:]))
