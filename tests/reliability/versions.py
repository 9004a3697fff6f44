"""Runs version_checks.py in scratch environments: older SDKs, other Pythons, and our lowest allowed dependencies.

    python tests/reliability/versions.py [NAME...]

Needs uv, which installs from the package index and must be able to find each Python.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
TOOLS = ["pytest", "hypothesis", "requests", "boto3"]
INSTRUMENTORS = ["opentelemetry-sdk", "openinference-instrumentation-openai", "openinference-instrumentation-anthropic"]


class Environment(NamedTuple):
    python: str
    packages: list[str]
    resolution: str = "highest"  # of turnmeter's own dependencies


ENVIRONMENTS = {
    "previous": Environment("3.11", ["openai<3", "anthropic<2", "urllib3<2", *INSTRUMENTORS]),
    "older": Environment("3.11", ["openai==1.40.0", "anthropic==0.34.0", "httpx<0.28", "urllib3<2"]),
    "3.12": Environment("3.12", ["openai", "anthropic", *INSTRUMENTORS]),
    "3.13": Environment("3.13", ["openai", "anthropic", *INSTRUMENTORS]),
    "aider": Environment("3.11", ["aider-chat", "anthropic"]),  # which pins most of what it needs
    "lowest": Environment("3.11", ["openai", "anthropic"], "lowest-direct"),
}


def passes(environment, folder):
    def uv(*arguments):
        return subprocess.run(["uv", *arguments], cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    python = folder / "bin" / "python"
    install = ["pip", "install", "--quiet", "--python", python]
    uv("venv", "--quiet", "--no-python-downloads", "--python", environment.python, folder)
    uv(*install, "--resolution", environment.resolution, "--editable", f"{ROOT}[proxy]")
    (folder / "ours.txt").write_text(uv("pip", "freeze", "--quiet", "--exclude-editable", "--python", python))
    kept = ["--constraint", "ours.txt"] if environment.resolution != "highest" else []
    uv(*install, *kept, *TOOLS, *environment.packages)
    installed = uv("pip", "freeze", "--quiet", "--python", python).split()
    print(*(each for each in installed if each.partition("==")[0] in ("openai", "anthropic", "urllib3")), flush=True)
    checks = [
        python,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "tests/reliability/version_checks.py",
    ]
    return subprocess.run(checks, cwd=ROOT, env=os.environ | {"VIRTUAL_ENV": str(folder)}).returncode == 0


if __name__ == "__main__":
    failed = []
    for name in sys.argv[1:] or ENVIRONMENTS:
        print(f"== {name}", flush=True)
        with TemporaryDirectory() as scratch:
            if not passes(ENVIRONMENTS[name], Path(scratch)):
                failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
