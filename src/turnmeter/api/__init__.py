"""What programs call. Each name is exported by the package."""
