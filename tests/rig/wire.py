"""Protocol Buffers' wire format, as far as the stand-ins write it."""


def varint(number):
    octets = bytearray()
    while number > 127:
        octets.append(number & 127 | 128)
        number >>= 7
    return bytes([*octets, number])


def field(number, *parts):
    payload = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return bytes([number << 3 | 2]) + varint(len(payload)) + payload
