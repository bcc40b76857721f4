from __future__ import annotations

from inspect import signature
from typing import Any

from airflow.sdk import Asset, AssetOrTimeSchedule, CronTriggerTimetable


def after_syncs_and_at(cron: str, synced: Asset, timezone: str = "UTC") -> AssetOrTimeSchedule:
    """A run for all the sync events that are waiting, and one at each time of `cron`, in case none comes."""
    # Airflow 3.4 makes a run for each event unless told otherwise. Earlier versions lack both that and the argument.
    batched: dict[str, Any] = {
        name: True for name in signature(AssetOrTimeSchedule).parameters if name == "batch_asset_events"
    }
    return AssetOrTimeSchedule(timetable=CronTriggerTimetable(cron, timezone=timezone), assets=synced, **batched)
