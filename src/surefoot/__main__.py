from surefoot.cli import run

run()
