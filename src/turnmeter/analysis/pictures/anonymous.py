"""Hidden names over several reports, in which an agent must have the same number throughout."""

from itertools import islice

from turnmeter.analysis.anonymity import hide_names
from turnmeter.analysis.sums import sums_by
from turnmeter.report import Dashboard, Report, Table
from turnmeter.store import Store


def anonymous_reports(store: Store, reports: list[Report]) -> list[Report]:
    """They are hidden as one report, which also lists every agent, since one may be named only in a sentence."""
    agents = Table("agents", "", [], sums_by(store, "agent"))
    words = Table("words", "", [], [{"title": r.title, "summary": r.summary, "notes": r.notes} for r in reports])
    whole = hide_names(
        Report(
            title="",
            findings=[finding for report in reports for finding in report.findings],
            tables=[*(table for report in reports for table in report.tables), agents, words],
        )
    )
    findings, tables = iter(whole.findings), iter(whole.tables)
    return [
        Report(
            findings=list(islice(findings, len(report.findings))),
            tables=list(islice(tables, len(report.tables))),
            findings_last=report.findings_last,
            **said,
        )
        for report, said in zip(reports, whole.tables[-1].rows, strict=True)
    ]


def anonymous_dashboard(store: Store, dashboard: Dashboard) -> Dashboard:
    hidden = iter(anonymous_reports(store, [*dashboard.pages.values(), *dashboard.receipts.values()]))
    return Dashboard(
        pages={name: next(hidden) for name in dashboard.pages},
        receipts={turn_id: next(hidden) for turn_id in dashboard.receipts},
        scope=["what passed a filter"] if dashboard.scope else [],
    )
