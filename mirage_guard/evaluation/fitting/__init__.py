"""How a calibration is fitted. `evaluation.calibrating` is the way in."""
