"""What a data folder holds, and what is missing, surplus, unreadable or duplicated in it."""

from bench.data.inspection.report import Inspection, inspect

__all__ = ["Inspection", "inspect"]
