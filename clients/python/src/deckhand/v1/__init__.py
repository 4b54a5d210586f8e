"""The messages and stubs of both services, generated from proto/."""
