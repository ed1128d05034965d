#!/usr/bin/env python
"""Django's management commands, on the site in SHAREWOOD_HOME."""

import sys

from django.core.management import execute_from_command_line

from sharewood.bootstrap import open_site

if __name__ == "__main__":
    # These two work on the migrations themselves, so they must find them unapplied.
    open_site(migrate=not {"migrate", "makemigrations"} & set(sys.argv[1:2]))
    execute_from_command_line(sys.argv)
