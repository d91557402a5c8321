"""A worker holds no library that its settings and its requests do not need."""

from tests.server.support import fake_engine
from tests.support.server import APIS, request_for, server_process

UNNEEDED = {
    "PIL",
    "aiohttp",
    "descant.check",
    "descant.trace.page",
    "huggingface_hub",
    "llguidance",
    "mcp",
    "numpy",
    "opentelemetry",
    "psycopg",
    "rich",
    "sqlalchemy.dialects.postgresql",
}


def test_ordinary_requests_to_a_local_model_folder_import_no_heavy_library(folder):
    with fake_engine() as fake:
        options = ("--engine", "vllm", "--engine-url", fake.url)
        with server_process(folder, *options, PYTHONPROFILEIMPORTTIME="1") as server:
            for api in APIS:
                server.read(api, request_for(api))
    modules = [line.split()[-1] for line in server.log if line.startswith("import time:")]
    # `import_module` logs only what its module imports in turn, so a module also counts for its package.
    imported = {*modules, *(module.rpartition(".")[0] for module in modules)}
    assert "sqlalchemy.dialects.sqlite" in imported
    assert not imported & UNNEEDED
