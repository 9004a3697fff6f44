"""Another data directory, such as another machine's or another CI job's. It is left as it is."""

from pathlib import Path

from turnmeter.errors import TurnmeterError
from turnmeter.locks import locked
from turnmeter.segments import data_directory
from turnmeter.store import local, packing, parts
from turnmeter.store.engine import connect
from turnmeter.store.imports import Imported, adding
from turnmeter.store.snapshot import explained


def import_directory(other: Path) -> Imported:
    root, counts = data_directory(), Imported()
    with explained(), connect() as engine, locked(other, shared=True, wait=True):
        sources = {tag: found for tag, found in local.sources(engine, other).items() if found}
        if not sources:
            raise TurnmeterError(
                "This holds no events. Give a data directory, such as .turnmeter, files, or a folder with the logs of"
                " Claude Code, Codex or Gemini CLI, or with mini-swe-agent's *.traj.json."
            )
        with adding(engine, root):
            for tag, relations in sources.items():
                theirs = " UNION ALL BY NAME ".join(f"SELECT * FROM {relation}" for relation in relations)
                [(found,)] = engine.execute(f"SELECT count(*) FROM ({theirs})")
                if ours := parts.live(root, tag):
                    theirs = f"SELECT * FROM ({theirs}) ANTI JOIN {parts.relation(ours)} USING (event_id)"
                counts.found += found
                counts.added += packing.append(engine, root, tag, theirs)
    return counts
