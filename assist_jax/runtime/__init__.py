"""The process and its hardware: devices, hosts, memory and messages."""
