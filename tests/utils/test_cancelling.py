import asyncio
from contextlib import suppress

import pytest

from crawlproj.utils.cancelling import cancel_firmly, interruptible
from crawlproj.utils.errors import Failures
from crawlproj.utils.mongo import Mongo
from tests.support.services import free_port


async def overlook_one_cancellation():
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(60)
    await asyncio.sleep(60)
    raise AssertionError("It was never ended")


def test_an_operation_on_an_absent_server_ends_even_if_the_driver_overlooks_a_cancellation():
    async def main():
        mongo = Mongo(f"mongodb://127.0.0.1:{free_port()}/db", patience=1)
        with pytest.raises(Failures().unavailable, match="Can't reach MongoDB"):
            async with mongo.watched():
                await overlook_one_cancellation()
        await mongo.close()
        await asyncio.sleep(0.3)  # No later cancellation strikes what follows the block.
        assert asyncio.current_task().cancelling() == 0

    asyncio.run(main())


def test_a_client_whose_lock_a_cancellation_has_broken_is_replaced(mongo):
    async def main():
        server = Mongo(mongo.url(), patience=1)
        await server.db.command("ping")
        # As the driver leaves it, when it has released it too early in another task.
        await server.db.client._topology._lock.acquire()
        with pytest.raises(Failures().unavailable, match="Can't reach MongoDB"):
            async with server.watched():
                try:
                    await server.db.command("ping")
                finally:
                    raise RuntimeError("Lock is not acquired")
        assert (await server.db.command("ping"))["ok"]
        await server.close()

    asyncio.run(main())


def test_somebody_elses_cancellation_is_not_taken_for_an_interruption():
    async def work():
        with interruptible() as interrupt:
            asyncio.get_running_loop().call_soon(interrupt)
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            await asyncio.sleep(60)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(work())


def test_a_task_is_cancelled_until_it_ends():
    async def main():
        task = asyncio.create_task(overlook_one_cancellation())
        await asyncio.sleep(0)
        cancel_firmly(task)
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
