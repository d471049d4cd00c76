"""Messages between the processes of one run, over a socket that they alone have."""

import array
import pickle
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

_LENGTH = struct.Struct("Q")
_READ_SIZE = 1 << 16
_ANCILLARY_SIZE = socket.CMSG_SPACE(64)


class Channel:
    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._buffer = bytearray()
        self._descriptors: list[int] = []
        self._held: list[bytes] = []
        self._sending = threading.Lock()
        self.ended = False

    def fileno(self) -> int:
        return self._link.fileno()

    def close(self) -> None:
        self._link.close()

    def hold(self, message: object) -> None:
        """It goes with the next one that is sent, which saves waking the peer."""
        self._held.append(_framed(message))

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        """Sending to a dead peer does nothing: its death is dealt with where it is read."""
        data = _framed(message)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        with self._sending, suppress(ConnectionError):
            while self._held:
                data = self._held.pop() + data
            if rest := data[self._link.sendmsg([data], rights, socket.MSG_NOSIGNAL) :]:
                self._link.sendall(rest, socket.MSG_NOSIGNAL)

    def receive(self) -> object:
        """Wait for a message. ``None`` means that the peer has gone."""
        while (message := self._parse()) is None and not self.ended:
            self._read(0)
        return message

    def arrived(self) -> Iterator[object]:
        """The messages that have arrived whole. Never waits, so a peer that stops mid-message stalls nobody."""
        more = True
        while more:
            more = self._read(socket.MSG_DONTWAIT)
            yield from iter(self._parse, None)

    def take_descriptors(self) -> list[int]:
        """Those that came with the messages so far. They are the caller's to close."""
        taken, self._descriptors = self._descriptors, []
        return taken

    def _read(self, flags: int) -> bool:
        try:
            data, ancillary, _, _ = self._link.recvmsg(_READ_SIZE, _ANCILLARY_SIZE, flags | socket.MSG_CMSG_CLOEXEC)
        except BlockingIOError:
            return False
        except ConnectionError:
            data, ancillary = b"", []
        for _, _, rights in ancillary:
            self._descriptors += array.array("i", rights)
        self._buffer += data
        self.ended = not data
        return bool(data)

    def _parse(self) -> object:
        if len(self._buffer) < _LENGTH.size:
            return None
        end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
        if len(self._buffer) < end:
            return None
        body = self._buffer[_LENGTH.size : end]
        del self._buffer[:end]
        return pickle.loads(body)


def _framed(message: object) -> bytes:
    body = pickle.dumps(message)
    return _LENGTH.pack(len(body)) + body
