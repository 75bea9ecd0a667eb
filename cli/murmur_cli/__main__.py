"""Where `mur` starts."""

from typing import NoReturn

from murmur_cli.startup import hasten


def main() -> NoReturn:
    hasten()  # before anything else is imported

    from murmur_cli import app

    app.main()


if __name__ == "__main__":
    main()
