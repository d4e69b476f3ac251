"""Filters under which any warning of a test's own is an error."""

# An earlier test's client may be collected at any time, and warn of its sockets.
NO_WARNINGS = (
    "error",
    "ignore::ResourceWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
)
