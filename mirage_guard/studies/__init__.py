"""The paper's studies. Each is a function from a `StudyData` to tables, plots and galleries."""
