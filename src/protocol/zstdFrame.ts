const magic = 0xfd2fb528

/** Whether these bytes are exactly one zstd frame, by its headers alone (RFC 8878, section 3.1.1). */
export const isOneZstdFrame = (bytes: Uint8Array): boolean => {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
  if (bytes.length < 9 || view.getUint32(0, true) !== magic) return false
  const descriptor = view.getUint8(4)
  const isSingleSegment = (descriptor & 0x20) !== 0
  const sizeField = [Number(isSingleSegment), 2, 4, 8][descriptor >> 6] ?? 0
  const dictionaryField = [0, 1, 2, 4][descriptor & 3] ?? 0
  const checksum = descriptor & 4
  for (let at = 5 + Number(!isSingleSegment) + dictionaryField + sizeField; at + 3 <= bytes.length;) {
    const header = view.getUint16(at, true) | (view.getUint8(at + 2) << 16)
    const isRun = (header & 6) === 2
    at += 3 + (isRun ? 1 : header >> 3)
    if (header & 1) return at + checksum === bytes.length
  }
  return false
}
