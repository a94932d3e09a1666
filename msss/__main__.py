"""Run the command line as `python -m msss`."""

from msss.cli import main

if __name__ == "__main__":
    main()
