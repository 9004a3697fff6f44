"""The index of libraries."""

import pytest

from turnmeter.hooks import libraries


@pytest.mark.parametrize("file", sorted(set(libraries.FILES.values())))
def test_a_library_is_met_before_any_module_that_it_hooks_is_half_imported(file):
    packages = tuple(f"{package}." for package, its_file in libraries.FILES.items() if its_file == file)
    assert [name for name in libraries.load(file).hooks if not f"{name}.".startswith(packages)] == []
