"""The RecBole integration. Each subpackage is one layer of the import contract."""
