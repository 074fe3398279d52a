"""`autotune`: rank a kernel's configurations by predicted time."""
