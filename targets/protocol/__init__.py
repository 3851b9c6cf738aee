"""How a service is started and spoken to."""
