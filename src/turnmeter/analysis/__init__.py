"""Roll-ups and facts in, tables and findings out. Prints nothing."""

from turnmeter.analysis.overview import report, run_summary
from turnmeter.analysis.receipts import receipt
from turnmeter.analysis.topics import TOPICS

__all__ = ["TOPICS", "receipt", "report", "run_summary"]
