"""Tests that run in QEMU guests with software RDMA devices."""
