"""The shell that both services share, and the only code that talks to Kafka."""
