"""The command line. `import graphkiln` never comes here."""
