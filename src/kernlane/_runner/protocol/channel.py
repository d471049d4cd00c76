"""Messages between the processes of one run, over a socket that they alone have."""

import array
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from kernlane._util.unmocked import pickle

_LENGTH = struct.Struct("Q")
_READ_SIZE = 1 << 16
_ANCILLARY_SIZE = socket.CMSG_SPACE(64)
_READ, _READ_AT_ONCE = socket.MSG_CMSG_CLOEXEC, socket.MSG_CMSG_CLOEXEC | socket.MSG_DONTWAIT
_SEND_AT_ONCE = socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT

_Out = TypeVar("_Out")
_In = TypeVar("_In")


class Channel(Generic[_Out, _In]):
    """Sending to a dead peer does nothing: its death is dealt with where it is read."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._descriptors: list[int] = []
        self._sending = threading.Lock()
        self.ended = False

    def fileno(self) -> int:
        return self._link.fileno()

    def close(self) -> None:
        self._link.close()
        self.ended = True

    def hold(self, message: _Out) -> None:
        """It goes with the next `send` or `flush`, which saves waking the peer."""
        data = _framed(message)
        with self._sending:
            self._outgoing += data

    def send(self, message: _Out, descriptors: Sequence[int] = ()) -> None:
        data = _framed(message)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        with self._sending, suppress(ConnectionError):
            data, self._outgoing = bytes(self._outgoing + data), bytearray()
            if rest := data[self._link.sendmsg([data], rights, socket.MSG_NOSIGNAL) :]:
                self._link.sendall(rest, socket.MSG_NOSIGNAL)

    def flush(self) -> bool:
        """Send as much of what is held as the peer has room for, without waiting. Returns whether that was all."""
        try:
            if self._outgoing and not self.ended:
                del self._outgoing[: self._link.send(self._outgoing, _SEND_AT_ONCE)]
        except BlockingIOError:
            return False
        except ConnectionError:
            self._outgoing.clear()
        return self.ended or not self._outgoing

    def receive(self) -> _In | None:
        """Wait for a message. ``None`` means that the peer has gone."""
        while (message := self._parse()) is None and not self.ended:
            self._read(_READ)
        return message

    def arrived(self) -> Iterator[_In]:
        """The messages that have arrived whole. Never waits, so a peer that stops mid-message stalls nobody."""
        more = not self.ended
        while more:
            more = self._read(_READ_AT_ONCE)
            while (message := self._parse()) is not None:
                yield message

    def take_descriptors(self) -> list[int]:
        """Those that came with the messages so far. They are the caller's to close."""
        taken, self._descriptors = self._descriptors, []
        return taken

    def _read(self, flags: int) -> bool:
        try:
            data, ancillary, _, _ = self._link.recvmsg(_READ_SIZE, _ANCILLARY_SIZE, flags)
        except BlockingIOError:
            return False
        except ConnectionError:
            data, ancillary = b"", []
        for _, _, rights in ancillary:
            self._descriptors += array.array("i", rights)
        self._incoming += data
        self.ended = not data
        return bool(data)

    def _parse(self) -> _In | None:
        if len(self._incoming) < _LENGTH.size:
            return None
        end = _LENGTH.size + _LENGTH.unpack_from(self._incoming)[0]
        if len(self._incoming) < end:
            return None
        message: _In = pickle.loads(self._incoming[_LENGTH.size : end])
        del self._incoming[:end]
        return message


def _framed(message: object) -> bytes:
    body = pickle.dumps(message)
    return _LENGTH.pack(len(body)) + body
