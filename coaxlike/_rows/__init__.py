"""The storage on the host and on the device that tracers and replay buffers share."""
