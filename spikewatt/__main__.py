"""`python -m spikewatt`"""

from spikewatt.cli import main

main()
