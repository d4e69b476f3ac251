"""Measure the guard on your own data."""
