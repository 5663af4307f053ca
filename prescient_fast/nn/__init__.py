"""The drop-in modules and losses."""
