"""How a calibration is fitted. `fitting.calibrate` is the way in."""

from mirage_guard.errors import require


def require_extra() -> None:
    """Call before any slow work. The modules here import these packages only when they fit."""
    for module in ("sklearn", "xgboost"):
        require(module, "calibrate")
