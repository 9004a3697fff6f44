from turnmeter.cli import main

main(prog_name="turnmeter")
