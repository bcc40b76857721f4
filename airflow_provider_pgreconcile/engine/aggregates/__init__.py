"""Aggregate checks: measures by period and group on both sides, and the rows behind those that are off."""
