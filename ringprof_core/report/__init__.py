"""What leaves the app: the HTML review and the Chrome trace."""
