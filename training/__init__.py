"""The recipe of the shipped calibrations."""
