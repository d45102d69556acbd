"""Each worked example runs at a small size, and checks itself against NumPy and theory."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
SMALL = {
    "kalman": {"tracks": 500, "scans": 6},
    "poisson": {"elements": 2, "degree": 5, "tolerance": 0.02},
    "normals": {"side": 200},
    "fit": {"samples": 200},
    "network": {"steps": 400, "side": 32},
}


@pytest.mark.parametrize("name", SMALL)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    plot = tmp_path / "plot.png"
    runpy.run_path(EXAMPLES / f"{name}.py")["main"](**SMALL[name], path=plot)
    assert plot.read_bytes().startswith(b"\x89PNG")
