"""The lock held around every call into the netCDF library, which crashes under threads."""

import threading

NETCDF_LOCK = threading.RLock()
