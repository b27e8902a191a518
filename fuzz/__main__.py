"""`python -m ortfuzz.fuzz` is the `ortfuzz` command."""

from ortfuzz.fuzz.cli.main import main

if __name__ == "__main__":
    main()
