"""Traffic-camera clips: analysis and storage."""
