"""Accident forecasters: the shipped motion model, and the DSA-LSTM of the CADP paper."""
