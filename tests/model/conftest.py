import pytest

from tests.model.server import KEY, serving
from tests.support.project import merged


@pytest.fixture(scope="module")
def endpoint(model):
    """Serves the model that the module's own `model` fixture names."""
    with serving(model) as url:
        yield url


@pytest.fixture(params=["murmur-driver-anthropic", "murmur-driver-openai"])
def write_manifest(request, project, model, endpoint):
    def write(**extra):
        inference = {"endpoint": endpoint, "model": model.name, "api_key": KEY, "max_tokens": 64}
        manifest = {
            "name": "local",
            "version": "1.0.0",
            "artifacts": [{"name": request.param, "version": "1.0.0", "runtime": "driver"}],
            "inference": inference | {"driver": {"artifact": request.param}},
        }
        project.write("murmur.yaml", merged(manifest, extra))

    return write
