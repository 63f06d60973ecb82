"""Dynamic Resource Allocation, restated as units of a resource named after the device class."""
