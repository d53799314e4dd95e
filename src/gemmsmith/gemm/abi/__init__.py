"""How a host hands a kernel its arguments and its workgroups."""
