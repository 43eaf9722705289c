"""Workers in local processes or on Ray, and the pools that distribute environments and jobs over them."""
