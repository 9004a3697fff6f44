"""Frameworks whose pins conflict each have an environment of their own, which `make frameworks` builds."""

import os

import pytest

from support import ROOT


def python_with(framework):
    path = ROOT / f".venv-{framework}/bin/python"
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"run `make .venv-{framework}/.built`")
    return path
