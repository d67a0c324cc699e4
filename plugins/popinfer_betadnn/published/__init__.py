"""The methods of the Beta-DNN paper as published, kept for comparison."""
