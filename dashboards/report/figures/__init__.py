"""A sweep's figures. Importing a module of this package imports matplotlib."""
