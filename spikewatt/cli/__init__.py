"""The commands. Each parses its options, calls one library function and prints."""

from spikewatt import stopping


def main(name: str = "spikewatt") -> None:
    stopping.on_signals()  # before the imports, which take long enough to be interrupted
    from spikewatt.cli import app

    app.run(name)


def profile_main() -> None:
    main("profile")
