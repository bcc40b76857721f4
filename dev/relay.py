"""A TCP relay on the loopback interface that counts the bytes through it, and can delay, cut or stall them."""

from __future__ import annotations

import asyncio
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, server_port: int, round_trip_seconds: float = 0) -> None:
        self._server_port = server_port
        self._delay = round_trip_seconds / 2
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self.bytes = 0
        self.cuts: list[int] = []  # at each of these counts, the connection that reaches it is cut
        self.stalls: list[int] = []  # likewise, but it stays open and passes nothing more
        self.is_down = False  # then every connection stalls
        self._stalled: set[asyncio.StreamWriter] = set()

    def __enter__(self) -> Relay:
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = int(self._server.sockets[0].getsockname()[1])
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._drain(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _drain(self) -> None:
        self._server.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    async def _serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
        await asyncio.gather(
            self._pump(from_client, to_server, to_client), self._pump(from_server, to_client, to_server)
        )

    async def _pump(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, back: asyncio.StreamWriter
    ) -> None:
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(maxsize=256)

        async def deliver() -> None:
            while True:
                due, data = await in_flight.get()
                await asyncio.sleep(due - time.monotonic())
                if not data:
                    return writer.close()
                with suppress(ConnectionError):
                    writer.write(data)
                    await writer.drain()

        delivery = asyncio.create_task(deliver())
        with suppress(ConnectionError):
            while data := await reader.read(2**18):
                self.bytes += len(data)
                if self.stalls and self.bytes >= self.stalls[0]:
                    del self.stalls[0]
                    self._stalled |= {writer, back}
                if self.cuts and self.bytes >= self.cuts[0]:
                    writer.write(data[: max(len(data) - (self.bytes - self.cuts.pop(0)), 0)])
                    back.close()
                    break
                if not (self.is_down or writer in self._stalled):
                    await in_flight.put((time.monotonic() + self._delay, data))
        await in_flight.put((0, b""))
        await delivery
