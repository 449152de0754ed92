"""A file's bytes, from compiled code: in place where it is mapped, and else by `pread`.

Mapped bytes can change between two looks. So no loop may rely on them to stay within its memory.
"""

from tokshard.kernels.abi import KernelFiles, OpenExtent
from tokshard.kernels.loops.machine import call_pread, compiled, struct_at

extent_at = struct_at(OpenExtent)


@compiled
def read(source: KernelFiles, address: int, position: int, byte_count: int) -> bool:
    """Copy bytes of the joined extents to `address`, or record in `source` why not."""
    for number in range(source.extent_count):
        extent = extent_at(source.extents, number)
        while byte_count > 0 and 0 <= position < extent.byte_count:
            wanted = min(byte_count, extent.byte_count - position)
            offset = extent.byte_offset + position
            got = call_pread(source.pread, extent.descriptor, address, wanted, offset)
            if got <= 0:
                source.failed, source.last_result = number + 1, got
                return False
            address, position, byte_count = address + got, position + got, byte_count - got
        position -= extent.byte_count
    if byte_count > 0:
        source.failed, source.last_result = source.extent_count, 0
    return byte_count <= 0


@compiled
def in_place(source: KernelFiles, position: int, byte_count: int) -> int:
    """The address of bytes of the joined extents, or 0 unless they lie in one that is mapped."""
    for number in range(source.extent_count):
        extent = extent_at(source.extents, number)
        if extent.mapped and 0 <= position <= extent.byte_count - byte_count:
            return extent.mapped + extent.byte_offset + position
        position -= extent.byte_count
    return 0


@compiled
def view(source: KernelFiles, scratch: int, position: int, byte_count: int) -> int:
    """Their address: in place, or else copied to `scratch`. It is 0 if they cannot be read."""
    address = in_place(source, position, byte_count)
    return address if address else scratch * read(source, scratch, position, byte_count)
