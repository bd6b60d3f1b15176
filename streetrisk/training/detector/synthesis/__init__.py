"""Synthesis of training windows that resemble parts of a panorama, from perspective photos."""
