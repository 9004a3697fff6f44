"""Runs windows_checks.py on Windows' own build of Python, under Wine.

    python tests/reliability/windows.py [FOLDER] [PYTEST OPTIONS...]

Needs wine, micromamba and uv. The downloads are kept in FOLDER, if one is given. On Windows itself, give
windows_checks.py to pytest.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
PYTHON = "3.11"  # later ones ask WMI for the platform, which crashes Wine 8
TOOLS = ["pytest", "hypothesis", "openai==1.39.0", "httpx<0.28", "requests", "aiohttp"]
# Wine 8 cannot load what Rust 1.78 or later has built.
OLD_ENOUGH = ["pydantic==2.7.1", "tiktoken==0.6.0", "hypothesis==6.100.0"]


def passes(folder, options):
    def run(*command, **more):
        subprocess.run(command, cwd=folder, check=True, **more)

    def wine(*command):
        """Its Python cannot use a Unix terminal or file as a standard stream, so it gets pipes."""
        pipes = {"input": b"", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["wine", *command], cwd=ROOT, env=environment, timeout=1800, **pipes)
        print(done.stdout.decode(errors="replace"), end="")
        return done.returncode == 0

    # Finds a call that only Unix has, on any path.
    types = ["-m", "mypy", "--platform", "win32", "--ignore-missing-imports", "--cache-dir", folder / "mypy"]
    subprocess.run([sys.executable, *types], cwd=ROOT, check=True)
    home = folder / "python"
    if not home.exists():
        run("micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", "--platform", "win-64", f"python={PYTHON}")
    (folder / "overrides.txt").write_text("\n".join(OLD_ENOUGH))
    install = ["uv", "pip", "install", "--quiet", "--python", sys.executable, "--overrides", "overrides.txt"]
    install += ["--python-platform", "windows", "--python-version", PYTHON, "--target", home / "Lib/site-packages"]
    run(*install, "--reinstall-package", "turnmeter", ROOT, *TOOLS)
    environment = os.environ | {"WINEPREFIX": str(folder / "wine"), "WINEDEBUG": "-all"}
    environment |= {"WINEDLLOVERRIDES": "mscoree,mshtml="}  # or it would offer to download them
    try:
        checks = ["-q", "--tb=short", "-p", "no:cacheprovider", *(options or ["tests/reliability/windows_checks.py"])]
        return wine("winecfg", "-v", "win10") and wine(home / "python.exe", "-m", "pytest", *checks)
    finally:
        subprocess.run(["wineserver", "-k"], env=environment)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        (kept := Path(sys.argv[1] if sys.argv[1:] else scratch).absolute()).mkdir(exist_ok=True)
        sys.exit(not passes(kept, sys.argv[2:]))
