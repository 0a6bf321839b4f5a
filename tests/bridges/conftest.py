import pytest


@pytest.fixture
def double_precision():
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64  # the lowest JAX that we allow has no `jax.enable_x64`
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)
