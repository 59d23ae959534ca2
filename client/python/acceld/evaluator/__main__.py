"""`python -m acceld.evaluator`."""

import sys

from acceld.evaluator._command import main

sys.exit(main())
