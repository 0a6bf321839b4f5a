"""`python -m batchnlp`."""

from batchnlp.cli import main

if __name__ == "__main__":
    main()
