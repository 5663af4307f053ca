from tests.analysis.conftest import refusal, run  # noqa: F401
