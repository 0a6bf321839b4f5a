"""Power grids: their data, where it comes from, and optimal power flow on them."""
