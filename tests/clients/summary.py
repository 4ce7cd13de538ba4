"""What a fleet's usage summary says about cache misses."""

import asyncio

import aiohttp


async def causes(fleet, requests, key=""):
    """The rows of the summary by cause, and their total, once that many requests have been counted."""
    async with asyncio.timeout(10), aiohttp.ClientSession(headers={"x-kedge-key": key}) as session:
        while True:
            async with session.get(f"{fleet.url}/v1/usage/summary?period=7d&group_by=cause") as response:
                summary = await response.json()
            if summary["total"]["requests"] >= requests:
                return {row["key"]: row for row in summary["rows"]}, summary["total"]
            await asyncio.sleep(0.1)
