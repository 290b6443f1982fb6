"""Importers that turn public data sets into scene folders, and the synthetic rooms."""
