"""Routers, tiers and separate prefill, on agent sessions and chat. See docs/fleet-study.md."""
