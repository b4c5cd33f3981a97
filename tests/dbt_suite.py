"""The adapter tests that dbt publishes, for the adapter that DBT_TYPE names.

`test_dbt.py` runs them in a pytest of their own.
"""

import importlib
import inspect
import os
import pkgutil
from pathlib import Path

import pytest
from dbt.tests import adapter

pytest_plugins = ["dbt.tests.fixtures.project"]

# These are about a database's server or its users, or about what dbt-duckdb does not have.
_LEFT_OUT = {"catalog_integrations", "dbt_debug", "functions", "grants", "materialized_view"}


@pytest.fixture(scope="class")
def dbt_profile_target(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("database") / "dbt.duckdb")
    config = {"autoinstall_known_extensions": False}
    return {"type": os.environ["DBT_TYPE"], "path": path, "threads": 4, "config_options": config}


for _folder in sorted(Path(adapter.__path__[0]).glob("[a-z]*/")):
    for _found in pkgutil.iter_modules([str(_folder)] * (_folder.name not in _LEFT_OUT)):
        _module = importlib.import_module(f"{adapter.__name__}.{_folder.name}.{_found.name}")
        for _name, _class in inspect.getmembers(_module, inspect.isclass):
            if _class.__module__ == _module.__name__ and _name.startswith("Base"):
                _own = f"Test_{_folder.name}_{_name}"
                globals()[_own] = type(_own, (_class,), {})
