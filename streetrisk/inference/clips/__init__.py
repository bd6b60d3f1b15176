"""Accident scoring of traffic-camera clips: video decoding, road-user detection, tracking and forecasting."""
