"""Where catalogs come from. `load.load` takes any of them."""
