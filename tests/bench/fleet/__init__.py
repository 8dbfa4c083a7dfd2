"""What a play over many nodes costs the controller and a real API server."""
