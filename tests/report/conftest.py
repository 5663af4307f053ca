import pytest


@pytest.fixture
def no_plots(monkeypatch):
    """Plots take most of a report's time, and are tested with the page."""
    monkeypatch.setattr("prescient_fast.report.page.draw_plots", lambda findings: {})
