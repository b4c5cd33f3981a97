"""The adapter tests that dbt publishes in DBT_FOLDER, for the adapter that DBT_TYPE names.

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


@pytest.fixture(scope="class")
def dbt_profile_target(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("database") / "dbt.duckdb")
    config = {"autoinstall_known_extensions": False}
    return {"type": os.environ["DBT_TYPE"], "path": path, "threads": 4, "config_options": config}


_FOLDER = os.environ["DBT_FOLDER"]
for _found in pkgutil.iter_modules([str(Path(adapter.__path__[0], _FOLDER))]):
    _module = importlib.import_module(f"{adapter.__name__}.{_FOLDER}.{_found.name}")
    for _name, _class in inspect.getmembers(_module, inspect.isclass):
        if _class.__module__ == _module.__name__ and _name.startswith("Base"):
            globals()[f"Test{_name}"] = type(f"Test{_name}", (_class,), {})
