from rebatch.cli.main import run

run()
