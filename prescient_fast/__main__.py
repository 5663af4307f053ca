"""`python -m prescient_fast` is the `prescient` command."""

from prescient_fast.cli import main

if __name__ == "__main__":
    main()
