"""The subcommands of `prescient`. Each parses its options, then imports what it runs."""
