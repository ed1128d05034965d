"""What a job is, and the rules of its life from request to end."""
