"""The admin panel as a whole. Each app registers its own pages with it."""
