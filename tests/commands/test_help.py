from click.testing import CliRunner

from kedge.cli import COMMANDS, main


def test_help_lists_every_command():
    listed = CliRunner().invoke(main, ["--help"], catch_exceptions=False).stdout.partition("Commands:\n")[2]
    assert [line.split()[0] for line in listed.splitlines()] == list(COMMANDS)
