"""From rows to factorisations. `route` chooses among them."""
