"""How a calibration is fitted. `fitting.calibrate` is the way in."""
