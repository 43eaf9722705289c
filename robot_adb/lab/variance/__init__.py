"""Splits the variance of a frozen policy's gradient into its sources, for every baseline."""
