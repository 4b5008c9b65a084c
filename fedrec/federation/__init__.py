"""The sums that clients upload, and how they are masked and noised."""
