"""Which of the thousands of ways to divide a problem is fastest, without building any."""
