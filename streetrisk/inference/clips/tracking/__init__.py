"""Multi-object tracking of road users, with camera motion compensation."""
