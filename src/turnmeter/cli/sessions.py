from turnmeter.analysis import lists
from turnmeter.cli.lists import list_command

command = list_command(lists.sessions)
