"""The QoS service: the owner of the catalogue."""
