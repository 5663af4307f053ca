"""What a study found, as verdicts, tables, plots and one page."""
