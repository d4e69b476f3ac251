"""The paper's studies. Each is a function from a `Trial` to tables, plots and galleries."""
