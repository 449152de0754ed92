"""The integer types that tokens are stored as. All are little-endian."""

from array import array
from typing import NamedTuple


class TokenType(NamedTuple):
    width: int  # in bytes
    signed: bool

    @property
    def name(self) -> str:
        return f"{'' if self.signed else 'u'}int{8 * self.width}"

    @property
    def numpy_name(self) -> str:
        return f"<{'i' if self.signed else 'u'}{self.width}"

    @property
    def lowest(self) -> int:
        return -(1 << 8 * self.width - 1) if self.signed else 0

    @property
    def highest(self) -> int:
        return (1 << 8 * self.width - self.signed) - 1

    def holds(self, value: int) -> bool:
        beyond = value >> 8 * self.width - self.signed
        return beyond == 0 or (beyond == -1 and self.signed)

    def wrap(self, value: int) -> int:
        """What a C cast to this type makes of the value."""
        lowest = self.lowest
        return (value - lowest) % (1 << 8 * self.width) + lowest

    def decode(self, token: bytes) -> int:
        return int.from_bytes(token, "little", signed=self.signed)

    def decode_all(self, tokens: bytes) -> list[int]:
        code = {1: "B", 2: "H", 4: "I", 8: "Q"}[self.width]
        return array(code.lower() if self.signed else code, tokens).tolist()


_ALL = [TokenType(width, signed) for width in (1, 2, 4, 8) for signed in (False, True)]
TOKEN_TYPES = {dtype.name: dtype for dtype in _ALL}
UINT8, INT8, UINT16, INT16, UINT32, INT32, UINT64, INT64 = _ALL
