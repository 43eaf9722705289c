"""The live window, videos and plots."""
